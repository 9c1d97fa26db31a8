import type { LogBatch, Position } from '../../model/change.ts';
import { changeBytes } from '../../model/change.ts';
import type { ChangeLog, Wants } from '../../ports/change-log.ts';
import type { Runtime } from '../../ports/runtime.ts';
import { Scope, Wakeup } from '../../runtime/waiting.ts';

export interface StreamLimits {
  /** The size of the buffer. */
  readonly keptBytes: number;
  /** The most that a reader which lags is given as one batch. */
  readonly joinedBytes: number;
}

interface StreamParts {
  readonly log: ChangeLog;
  readonly limits: StreamLimits;
  readonly runtime: Runtime;
  readonly alwaysWanted: ReadonlySet<string>;
}

interface Entry {
  readonly batch: LogBatch;
  readonly arrivedMs: number;
  readonly bytes: number;
  /** The last resumable position before the batch, and whether the batch starts exactly there. */
  readonly before: Position;
  readonly isFirstSlice: boolean;
}

const BATCH_OVERHEAD_BYTES = 2048;
const CHANGE_OVERHEAD_BYTES = 96;
const MAX_LEFT_OUT = 10_000;

/** Whole transactions that only change rows. */
const isJoinable = ({ batch, isFirstSlice }: Entry): boolean =>
  isFirstSlice && batch.resumable && !(batch.schemaChange || batch.unloggedRows || batch.large || batch.merged);

/** One read of a log, with a buffer of its latest batches, numbered from 0. It ends when its last reader has left. */
export class SharedStream {
  /** Tables that no reader wanted when the log asked, and whether each is in another database. */
  readonly leftOut = new Map<string, boolean>();
  /** The end of the last whole transaction, and when the last batch was committed. */
  position: Position;
  committedMs: number;
  readonly #parts: StreamParts;
  readonly #readers = new Set<{ wants: Wants }>();
  readonly #entries = new Map<number, Entry>();
  readonly #life = new Scope();
  readonly #changed = new Wakeup();
  #first = 0;
  #next = 0;
  /** The highest batch that a reader has asked for. */
  #asked = -1;
  #bytes = 0;
  #isMidway = false;
  #failure: { readonly error: unknown } | null = null;

  constructor(parts: StreamParts, from: Position, committedMs: number) {
    this.#parts = parts;
    this.position = from;
    this.committedMs = committedMs || parts.runtime.nowMs();
    this.#pump(from).catch((error: unknown) => {
      if (this.isOpen) this.#failure = { error };
      this.end();
    });
  }

  get isOpen(): boolean {
    return !this.#life.signal.aborted;
  }

  /** Drops every reader. */
  end(): void {
    this.#life.abort();
    // After a fault, readers must still get the batches that came before it.
    if (!this.#failure) this.#entries.clear();
    this.#changed.notify();
  }

  /** Adds a reader. It also leaves when its signal aborts, because it may never pull again. */
  admit(wants: Wants, signal: AbortSignal): Disposable {
    const reader = { wants };
    const membership = new Scope(signal);
    this.#readers.add(reader);
    membership.signal.addEventListener('abort', () => {
      this.#readers.delete(reader);
      if (this.#readers.size > 0) return;
      this.#failure = null;
      this.end();
    });
    return membership;
  }

  /** The number of the batch that starts at this position. Null if neither a buffered batch nor the next one does. */
  find(position: Position): number | null {
    const { log } = this.#parts;
    const startOf = (index: number) => this.#entries.get(index)?.before ?? this.position;
    let [low, high] = [this.#first, this.#next + 1];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (log.covers(position, startOf(middle))) low = middle + 1;
      else high = middle;
    }
    // That is the last batch to start at or before the position. It may be a later slice of a transaction.
    let index = low - 1;
    while (index >= this.#first && !(this.#entries.get(index)?.isFirstSlice ?? !this.#isMidway)) index--;
    return index >= this.#first && log.covers(startOf(index), position) ? index : null;
  }

  /** Null when the reader is dropped. Throws what the log threw at this position. */
  async take(index: number, signal: AbortSignal): Promise<Entry | null> {
    this.#asked = Math.max(this.#asked, index);
    this.#changed.notify();
    await this.#changed.until(() => index < this.#next || !this.isOpen, signal);
    if (index >= this.#next && this.#failure) throw this.#failure.error;
    return this.#entries.get(index) ?? null;
  }

  /** The following batches that can be joined to this one, to save a lagging reader the round trips for each. */
  following(index: number): Entry[] {
    const run: Entry[] = [];
    for (let at = index, bytes = 0; at < this.#next; at++) {
      const entry = this.#entries.get(at);
      bytes += entry?.bytes ?? 0;
      if (!entry || !isJoinable(entry) || bytes > this.#parts.limits.joinedBytes) break;
      run.push(entry);
    }
    return run.slice(1);
  }

  async #pump(from: Position): Promise<never> {
    const { signal } = this.#life;
    const pulled = () => this.#changed.until(() => this.#asked >= this.#next, signal);
    await pulled();
    for await (const batch of this.#parts.log.read(from, this.#wants, signal)) {
      if (this.leftOut.size > MAX_LEFT_OUT) this.end();
      signal.throwIfAborted();
      this.#keep(batch);
      await pulled();
    }
    throw new Error('a log ended without a fault');
  }

  readonly #wants: Wants = (table, isElsewhere = false) => {
    if (this.#parts.alwaysWanted.has(table)) return true;
    for (const { wants } of this.#readers) if (wants(table, isElsewhere)) return true;
    this.leftOut.set(table, isElsewhere && this.leftOut.get(table) !== false);
    return false;
  };

  #keep(batch: LogBatch): void {
    const arrivedMs = this.#parts.runtime.nowMs();
    let bytes = BATCH_OVERHEAD_BYTES;
    for (const change of batch.changes) bytes += CHANGE_OVERHEAD_BYTES + changeBytes(change);
    this.#entries.set(this.#next++, { batch, arrivedMs, bytes, before: this.position, isFirstSlice: !this.#isMidway });
    this.#bytes += bytes;
    this.#isMidway = !batch.resumable;
    this.committedMs = arrivedMs - batch.ageMs;
    if (batch.resumable) this.position = batch.position;
    // The last two are always kept, so that one huge batch does not drop readers that are keeping up.
    while (this.#bytes > this.#parts.limits.keptBytes && this.#entries.size > 2) {
      this.#bytes -= this.#entries.get(this.#first)?.bytes ?? 0;
      this.#entries.delete(this.#first++);
    }
    this.#changed.notify();
  }
}
