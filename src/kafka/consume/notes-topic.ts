import kafkajs from 'kafkajs';
import { isFault } from '../../change/fault.ts';
import type { Logger } from '../../change/runtime.ts';
import type { KafkaAddress } from '../address.ts';
import { errorType, rootCause } from '../errors.ts';
import { asBroker, Brokers } from './brokers.ts';
import { noteTooLarge, topicNotCreated } from './faults.ts';
import { Fetcher } from './fetcher.ts';
import { partOf } from './position.ts';

/** A null value removes the key. */
export type Note = readonly [key: string, value: string | null];

const CLUSTERS_CHOICE = -1;
const ALL_REPLICAS = -1;
const PATIENCE_MS = 15_000;
const REQUEST_BYTES = 2 ** 19;
const NEEDED = { 'cleanup.policy': 'compact' };
/** Only a closed segment is compacted, and a parked row may be as large as a message. */
const WISHED = { ...NEEDED, 'segment.ms': 600_000, 'max.message.bytes': 2 ** 26 };

/** A compacted topic of Tandem's own. Only its first partition is used, so that its notes are in one order. */
export class NotesTopic {
  readonly name: string;
  readonly #brokers: Brokers;

  constructor(address: KafkaAddress, name: string, log: Logger, signal: AbortSignal) {
    this.name = name;
    this.#brokers = new Brokers({ ...address, topics: [name] }, log, signal);
  }

  /** `others` are connected to topics that exist. For a moment afterwards, this one may still seem to be missing. */
  async ensure(others: Brokers): Promise<void> {
    try {
      return await this.#brokers.use(async () => {});
    } catch (error) {
      if (!isFault(error, 'transient') || error.code !== 'topic_missing') throw error;
    }
    // A managed cluster may allow only some settings.
    const refusal = (await this.#create(others, WISHED)) && (await this.#create(others, NEEDED));
    if (refusal) throw topicNotCreated(this.name, refusal);
  }

  /** Gives pages of notes, each with its offset, until none is left. `from` is null for the start. */
  async *read(from: number | null, signal: AbortSignal) {
    const part = partOf(this.name, 0);
    const fetcher = new Fetcher(this.#brokers, 0);
    for (let at = from ?? (await this.#brokers.bounds()).starts.get(part) ?? 0; ; ) {
      const [fetched] = await fetcher.next(new Map([[part, at]]), signal);
      if (!fetched) return;
      at = fetched.next;
      const notes = fetched.records.map(({ key, value, offset }) => ({
        key: `${key}`,
        value: value && `${value}`,
        offset: Number(offset),
      }));
      yield { notes, next: at };
    }
  }

  /** In order. Small notes that are given together land together. */
  async write(notes: readonly Note[]): Promise<void> {
    let [some, bytes]: [Note[], number] = [[], 0];
    for (const note of notes) {
      const size = note[0].length + (note[1]?.length ?? 0);
      if (some.length > 0 && bytes + size > REQUEST_BYTES) {
        await this.#produce(some);
        [some, bytes] = [[], 0];
      }
      some.push(note);
      bytes += size;
    }
    if (some.length > 0) await this.#produce(some);
  }

  #produce(notes: readonly Note[]): Promise<unknown> {
    const topic = this.name;
    const messages = notes.map(([key, value]) => ({ key, value }));
    return this.#brokers.use(async (cluster) => {
      const [nodeId = ''] = Object.keys(cluster.findLeaderForPartitions(topic, [0]));
      return asBroker(await cluster.findBroker({ nodeId }))
        .produce({
          topicData: [{ topic, partitions: [{ partition: 0, messages }] }],
          acks: ALL_REPLICAS,
          timeout: PATIENCE_MS,
          compression: kafkajs.CompressionTypes.GZIP,
        })
        .catch((error: unknown) => {
          throw /_TOO_LARGE$/.test(errorType(error) ?? '') ? noteTooLarge(topic) : error;
        });
    });
  }

  /** Gives the reason for a refusal. */
  #create(others: Brokers, settings: object): Promise<string | null> {
    const configEntries = Object.entries(settings).map(([name, value]) => ({ name, value: `${value}` }));
    const topics = [{ topic: this.name, numPartitions: 1, replicationFactor: CLUSTERS_CHOICE, configEntries }];
    return others.use(async (cluster) => {
      try {
        await asBroker(await cluster.findControllerBroker()).createTopics({ topics, timeout: PATIENCE_MS });
        return null;
      } catch (error) {
        const { retriable, message } = rootCause(error) as Error & { retriable?: boolean };
        if (retriable || errorType(error) === null) throw error;
        return errorType(error) === 'TOPIC_ALREADY_EXISTS' ? null : message;
      }
    });
  }
}
