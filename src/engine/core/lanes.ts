import { type Key, keyId } from '../../model/key.ts';
import type { KeyedShape } from '../../model/table.ts';
import type { Runtime } from '../../ports/runtime.ts';
import type { Sink, SinkWriter } from '../../ports/sink.ts';
import { abortable, type Task, together, Wakeup } from '../../runtime/waiting.ts';
import { Lane } from './lane.ts';
import { EncodedWrite, type QueuedWrite } from './queued-write.ts';
import type { Timings } from './timings.ts';

const MIN_BYTES_PER_LANE = 384 * 1024;
const MAX_BYTES = 16 * 1024 * 1024;
/** The queue in a backlog, which the shards of an agent divide among them. It fills only if the target is the slower. */
const BACKLOG_BYTES = 8 * 1024 * 1024;
/** The round trip to a nearby target. */
const NEAR_MS = 2;

/**
 * How many bytes may wait in the lanes. With a short queue, rows are freed before the garbage collector promotes them,
 * which halves Tandem's CPU time. A distant target needs a longer queue to stay busy.
 */
class QueueBudget {
  readonly #minBytes: number;
  #roundTripMs: number | null = null;

  constructor(lanes: number) {
    this.#minBytes = Math.max(lanes, 4) * MIN_BYTES_PER_LANE;
  }

  get bytes(): number {
    return Math.min(MAX_BYTES, this.#minBytes * Math.max(1, (this.#roundTripMs ?? 0) / NEAR_MS));
  }

  get isDistant(): boolean {
    return (this.#roundTripMs ?? 0) > NEAR_MS;
  }

  /** Takes the duration of a small request. Load slows some requests, so only the fastest counts. */
  learn(elapsedMs: number): void {
    this.#roundTripMs = Math.min(elapsedMs, this.#roundTripMs ?? elapsedMs);
  }
}

/** The hash skips a key's last digits, so a thousand ids share a lane and lanes seldom contend for an index page. */
const DIGITS_IGNORED = 3;

/** A shard waits while all other shards and pipelines together have queued this many times its own budget. */
const OTHERS_PER_OWN = 2;

/** A write is decoded once the log has gone on by this many times the queue's limit. */
const LOG_PER_QUEUE = 3;

export type Apply = (writer: SinkWriter, batch: readonly QueuedWrite[], signal: AbortSignal) => Promise<void>;

/** Spreads writes over lanes by table and key, within a budget of bytes. */
export class Lanes {
  queuedBytes = 0;
  /** Changes and copied rows that have been written or parked. */
  writtenCount = 0;
  /** Rows refreshed on request. */
  refreshCount = 0;
  /** Set by the stream while it clears a backlog. Batches and the queue are then longer. */
  isBehind = false;
  readonly budget: QueueBudget;
  readonly #lanes: readonly { lane: Lane; writer: SinkWriter }[];
  readonly #freed = new Wakeup();
  readonly #runtime: Runtime;
  /** The unwritten shares of each `submit`, oldest first, with `#logBytes` at that time. */
  readonly #unwritten = new Map<readonly QueuedWrite[], number>();
  #logBytes = 0;
  #inOneLane: ReadonlySet<string> | null = null;

  constructor(count: number, sink: Sink, runtime: Runtime, timings: Timings) {
    this.#runtime = runtime;
    this.budget = new QueueBudget(count);
    const lanes: Lane[] = [];
    while (lanes.length < count) lanes.push(new Lane({ runtime, timings, lanes, isBehind: () => this.isBehind }));
    this.#lanes = lanes.map((lane) => ({ lane, writer: sink.writer() }));
  }

  get batchCap(): number {
    return Math.max(...this.#lanes.map(({ lane }) => lane.cap.rows));
  }

  run(apply: Apply, signal: AbortSignal): Promise<void> {
    const tasks = this.#lanes.map(({ lane, writer }): Task => {
      return (own) => lane.run((batch) => apply(writer, batch, own), own);
    });
    return together(signal, tasks);
  }

  /** Resolves once every write has been applied or parked. It never rejects: a lane that fails makes `run` throw. */
  submit(writes: readonly QueuedWrite[]): Promise<void> {
    const shares = this.#lanes.map(() => ({ writes: [] as QueuedWrite[], bytes: 0 }));
    for (const write of writes) {
      const share = shares[this.#indexOf(write.shape, write.id)] as (typeof shares)[number];
      share.writes.push(write);
      share.bytes += write.bytes;
    }
    return new Promise((resolve) => {
      let left = writes.length;
      if (left === 0) resolve();
      for (const [index, share] of shares.entries()) {
        const { bytes } = share;
        const { length } = share.writes;
        if (length === 0) continue;
        const counted = share.writes.reduce((count, { origin }) => count + Number(origin !== 'foreign'), 0);
        this.#count(bytes);
        this.#unwritten.set(share.writes, this.#logBytes);
        this.#lanes[index]?.lane.push(share.writes, bytes, () => {
          this.#count(-bytes);
          this.#unwritten.delete(share.writes);
          this.writtenCount += counted;
          left -= length;
          if (left === 0) resolve();
          this.#freed.notify();
        });
      }
    });
  }

  /**
   * Takes the size of the encoded changes that the stream has read. An encoded write keeps its neighbours in the log
   * alive, so a lane that is stuck while the stream goes on would otherwise hold far more than it counts.
   */
  noteRead(bytes: number): void {
    this.#logBytes += bytes;
    for (const [writes, logBytes] of this.#unwritten) {
      if (this.#logBytes - logBytes <= LOG_PER_QUEUE * this.#mostBytes) break;
      for (const write of writes) if (write instanceof EncodedWrite) write.detach();
      this.#unwritten.delete(writes);
    }
  }

  /** Waits until the queues have room for more writes. */
  async room(signal: AbortSignal): Promise<void> {
    await this.#freed.until(() => this.queuedBytes < this.#mostBytes, signal);
    await this.#runtime.queued?.room(this, OTHERS_PER_OWN * this.budget.bytes, this.#runtime, signal);
  }

  empty(signal: AbortSignal): Promise<void> {
    return this.#freed.until(() => this.queuedBytes === 0, signal);
  }

  /** Waits for the batches that the lanes are writing now, but not for their backlog. */
  pastPresentWork(signal: AbortSignal): Promise<unknown> {
    return abortable(Promise.all(this.#lanes.map(({ lane }) => lane.runExclusively(async () => {}))), signal);
  }

  /** Sends all writes of each of these tables to one lane, replacing the last list. Submit nothing meanwhile. */
  async keepInOneLane(tables: readonly string[], signal: AbortSignal): Promise<void> {
    await this.empty(signal);
    this.#inOneLane = tables.length > 0 ? new Set(tables) : null;
    await this.pastPresentWork(signal);
  }

  /** Runs `work` in each lane that owns some of the keys, ahead of its backlog. */
  inLanes<T>(
    shape: KeyedShape,
    keys: readonly Key[],
    work: (writer: SinkWriter, keys: Key[]) => Promise<T>,
    signal: AbortSignal,
  ): Promise<T[]> {
    const shares = Map.groupBy(keys, (key) => this.#owner(shape, key));
    const jobs = [...shares].map(([{ lane, writer }, some]) =>
      lane.runExclusively(async () => {
        signal.throwIfAborted();
        return work(writer, some);
      }),
    );
    return abortable(Promise.all(jobs), signal);
  }

  /** Runs `work` in one lane, ahead of its backlog. Lanes are counted round, so any number names one. */
  inLane<T>(number: number, work: (writer: SinkWriter) => Promise<T>): Promise<T> {
    const { lane, writer } = this.#lanes[number % this.#lanes.length] as { lane: Lane; writer: SinkWriter };
    return lane.runExclusively(() => work(writer));
  }

  versionOf(shape: KeyedShape, key: Key): number {
    return this.#owner(shape, key).lane.version;
  }

  get #mostBytes(): number {
    return Math.max(this.budget.bytes, this.isBehind ? BACKLOG_BYTES / (this.#runtime.shardCount?.() || 1) : 0);
  }

  #owner(shape: KeyedShape, key: Key) {
    return this.#lanes[this.#indexOf(shape, keyId(key))] as { lane: Lane; writer: SinkWriter };
  }

  #count(bytes: number): void {
    this.queuedBytes += bytes;
    this.#runtime.queued?.note(this, this.queuedBytes, this.#runtime.nowMs());
  }

  /** Depends on the table's name and the key's bytes alone, so a key keeps its lane when the shape changes. */
  #indexOf({ name }: KeyedShape, id: string): number {
    let hash = name.length + name.charCodeAt(name.length - 1);
    const end = this.#inOneLane?.has(name) ? 0 : id.length - DIGITS_IGNORED;
    for (let at = 0; at < end; at++) hash = Math.imul(hash ^ id.charCodeAt(at), 0x01000193);
    return (Math.imul(hash, 0x9e3779b1) >>> 16) % this.#lanes.length;
  }
}
