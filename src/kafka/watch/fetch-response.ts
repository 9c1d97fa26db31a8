import { Fault } from '../../change/fault.ts';
import type { TopicMessage } from '../../change/topic.ts';
import { type AbortedTransaction, committedRecords } from '../wire/fetch-response.ts';
import type { FetchedRecord } from '../wire/record-batch.ts';
import { Bytes } from './bytes.ts';

const FORMAT_AT = 16;

export interface FetchedPartition {
  readonly partition: number;
  readonly errorCode: number;
  readonly high: number;
  readonly aborted: readonly AbortedTransaction[];
  /** The last batch may be cut short. */
  readonly batches: Buffer;
}

/** Version 11, for one topic. It leaves the batches packed, so that the reader decides how much to unpack. */
export function decodeFetch(payload: Buffer) {
  const bytes = new Bytes(payload);
  const clientSideThrottleTime = bytes.int32();
  const errorCode = bytes.int16();
  const readAborted = () => ({ producerId: `${bytes.int64()}`, firstOffset: bytes.int64() });
  const readPartition = (): FetchedPartition => ({
    partition: bytes.int32(),
    errorCode: bytes.int16(),
    high: Number(bytes.int64()),
    aborted: bytes.list(bytes.skip(16).int32(), readAborted),
    batches: bytes.take(Math.max(0, bytes.skip(4).int32())),
  });
  const topics = bytes.list(bytes.skip(4).int32(), () => bytes.list(bytes.skip(bytes.int16()).int32(), readPartition));
  return { clientSideThrottleTime, errorCode, partitions: topics.flat() };
}

/** Stops after the batch that passes `maxBytes` once unpacked. */
export function committedMessages(topicName: string, fetched: FetchedPartition, from: number, maxBytes: number) {
  const { partition, batches, aborted } = fetched;
  const name = `${topicName}:${partition}`;
  if ((batches[FORMAT_AT] ?? 2) < 2) {
    throw new Fault({
      kind: 'fatal',
      code: 'batch_unreadable',
      message: `The batch at offset ${from} of ${name} has the format of Kafka before 0.11.`,
      next: "Raise the topic's message.format.version, and read only what is written after that.",
    });
  }
  const records = committedRecords(batches, aborted, name, maxBytes);
  const messages = records
    .filter(({ isControlRecord, offset }) => !isControlRecord && Number(offset) >= from)
    .map((record) => messageOf(partition, record));
  return { messages, next: Math.max(from, Number(records.at(-1)?.offset ?? -1) + 1) };
}

const messageOf = (partition: number, { offset, timestamp, key, value, headers }: FetchedRecord): TopicMessage => ({
  partition,
  offset: Number(offset),
  timeMs: Number(timestamp),
  key,
  value,
  headers: Object.entries(headers).flatMap(([name, all]) => [all].flat().map((one) => [name, one] as const)),
});
