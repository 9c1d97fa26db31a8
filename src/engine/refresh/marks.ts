import type { ChangeLog } from '../../ports/change-log.ts';
import type { Runtime } from '../../ports/runtime.ts';
import type { Retries } from '../../runtime/retries.ts';
import { Wakeup } from '../../runtime/waiting.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';

const POLL_MS = 100;

/**
 * Tracks the keys that have been read from the source ahead of the stream. A marked key's logged images may be older
 * than the target's row. A mark is removed once the saved checkpoint passes a position taken after the last read.
 */
export class Marks {
  readonly #store: PipelineStore;
  readonly #changed = new Wakeup();
  /** The epochs of the refreshes that are running. */
  readonly #reading = new Set<{ epoch: number }>();
  /** The writes of `unlessMarked` that are running, each with its table. */
  readonly #writing = new Map<Promise<boolean>, string>();
  #epoch: number;
  #exist: boolean;

  constructor(store: PipelineStore) {
    this.#store = store;
    const last = store.marks.lastEpoch();
    this.#epoch = last ?? 0;
    this.#exist = last !== null;
  }

  hasAny(table: string): boolean {
    return this.#exist && this.#store.marks.hasAny(table);
  }

  has(table: string, id: string): boolean {
    return this.#store.marks.has(table, id);
  }

  /** Marks the keys durably, with no read. It waits for nothing, so it also serves a shard whose target hangs. */
  add(table: string, ids: readonly string[]): void {
    this.#store.marks.add(table, ids, this.#epoch);
    this.#exist = true;
    this.#changed.notify();
  }

  /** Marks the keys durably, then runs the read. */
  async around<T>(table: string, ids: readonly string[], read: () => Promise<T>): Promise<T> {
    const reading = { epoch: this.#epoch };
    this.#store.marks.add(table, ids, reading.epoch);
    this.#exist = true;
    this.#reading.add(reading);
    try {
      for (const [write, written] of this.#writing) if (written === table) await write.catch(() => {});
      return await read();
    } finally {
      this.#reading.delete(reading);
      this.#changed.notify();
    }
  }

  /**
   * Runs a write that is not in its keys' own lanes, or returns false if the table has a mark. A refresh waits for it,
   * because it could otherwise bring back a row that the refresh has just removed.
   */
  async unlessMarked(table: string, write: () => Promise<boolean>): Promise<boolean> {
    if (this.hasAny(table)) return false;
    const writing = write();
    this.#writing.set(writing, table);
    try {
      return await writing;
    } finally {
      this.#writing.delete(writing);
    }
  }

  async retire(log: ChangeLog, retries: Retries, runtime: Runtime, signal: AbortSignal): Promise<never> {
    // forceSync marks keys for a shard that is not running yet.
    this.#exist ||= this.#store.marks.lastEpoch() !== null;
    for (;;) {
      await this.#changed.until(() => this.#exist, signal);
      const closed = this.#epoch++;
      await this.#changed.until(() => this.#reading.values().every(({ epoch }) => epoch > closed), signal);
      const head = await retries.run(signal, () => log.head());
      // There is no checkpoint until the snapshot is done.
      const passed = () => this.#store.record.checkpoint !== null && log.covers(this.#store.record.checkpoint, head);
      do await runtime.sleep(POLL_MS, signal);
      while (!passed());
      while (this.#store.marks.removeSome(closed)) await runtime.sleep(1, signal);
      this.#exist = this.#store.marks.lastEpoch() !== null;
    }
  }
}
