import kafkajs from 'kafkajs';
import type { TopicMessage } from '../../change/topic.ts';
import { Bytes } from './bytes.ts';

// kafkajs's own decoder drops batches that compaction has emptied, so a reader cannot get past them. Its filter takes
// aborted transactions to be sorted, and any key of four zero bytes for the end of one.

const CODEC_MASK = 0x07;
const LOG_APPEND_TIME = 0x08;
const TRANSACTIONAL = 0x10;
const CONTROL = 0x20;
/** A batch's first offset and its length. */
const FRAME_BYTES = 12;

export interface FetchedPartition {
  readonly partition: number;
  readonly errorCode: number;
  readonly high: number;
  readonly aborted: readonly { readonly producer: number; readonly first: number }[];
  /** The last batch may be cut short. */
  readonly batches: Buffer;
}

/** Version 11, for one topic. */
export function decodeFetch(payload: Buffer) {
  const bytes = new Bytes(payload);
  const clientSideThrottleTime = bytes.int32();
  const errorCode = bytes.int16();
  const readPartition = (): FetchedPartition => ({
    partition: bytes.int32(),
    errorCode: bytes.int16(),
    high: bytes.int64(),
    aborted: bytes.list(bytes.skip(16).int32(), () => ({ producer: bytes.int64(), first: bytes.int64() })),
    batches: bytes.take(Math.max(0, bytes.skip(4).int32())),
  });
  const topics = bytes.list(bytes.skip(4).int32(), () => bytes.list(bytes.skip(bytes.int16()).int32(), readPartition));
  return { clientSideThrottleTime, errorCode, partitions: topics.flat() };
}

/** Stops after the batch that passes `maxBytes` once unpacked. */
export async function committedMessages(fetched: FetchedPartition, from: number, maxBytes: number) {
  const messages: TopicMessage[] = [];
  const upcoming = fetched.aborted.toSorted((a, b) => b.first - a.first);
  const aborting = new Set<number>();
  let next = from;
  let unpackedBytes = 0;
  for (const frames = new Bytes(fetched.batches); frames.left >= FRAME_BYTES && unpackedBytes < maxBytes; ) {
    const [firstOffset, length] = [frames.int64(), frames.int32()];
    if (length > frames.left) break;
    const batch = new Bytes(frames.take(length));
    if (batch.skip(4).int8() !== 2) throw new RangeError('it has the format of Kafka before 0.11');
    const attributes = batch.skip(4).int16();
    const lastOffset = firstOffset + batch.int32();
    const [firstMs, latestMs, producer] = [batch.int64(), batch.int64(), batch.int64()];
    const count = batch.skip(6).int32();
    next = Math.max(next, lastOffset + 1);

    for (let last = upcoming.at(-1); last && last.first <= lastOffset; last = upcoming.at(-1)) {
      aborting.add(last.producer);
      upcoming.pop();
    }
    if (attributes & CONTROL) aborting.delete(producer);
    if (attributes & CONTROL || (attributes & TRANSACTIONAL && aborting.has(producer)) || count === 0) continue;

    const records = new Bytes(await unpack(attributes & CODEC_MASK, batch.take(batch.left)));
    unpackedBytes += records.left;
    const field = () => records.nullable(records.varint());
    for (let index = 0; index < count; index++) {
      records.varint();
      const createdMs = firstMs + records.skip(1).varint();
      const message = {
        partition: fetched.partition,
        offset: firstOffset + records.varint(),
        timeMs: attributes & LOG_APPEND_TIME ? latestMs : createdMs,
        key: field(),
        value: field(),
        headers: records.list(records.varint(), () => [String(field()), field()] as const),
      };
      if (message.offset >= from) messages.push(message);
    }
  }
  return { messages, next, unpackedBytes };
}

async function unpack(codec: number, records: Buffer): Promise<Buffer> {
  if (codec === 0) return records;
  const codecs: Record<number, (() => { decompress(packed: Buffer): Buffer | Promise<Buffer> }) | undefined> =
    kafkajs.CompressionCodecs;
  const found = codecs[codec];
  if (!found) throw new RangeError(`it has the unknown compression ${codec}`);
  return found().decompress(records);
}
