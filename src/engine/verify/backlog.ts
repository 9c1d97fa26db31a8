import type { Change, LogBatch, Position } from '../../model/change.ts';
import { changeBytes } from '../../model/change.ts';
import { type Advance, addCount, type Count } from '../core/check-record.ts';

/** A part of the log. The check's saved position passes it once it and all earlier spans have been checked. */
export interface LogSpan {
  position: Position | null;
  holds: number;
  readonly counts: Map<string, Count>;
}

/** Changes to one table that come due together. Each slice has one hold on its span. */
export interface Slice {
  readonly table: string;
  readonly committedMs: number;
  /** The end of their batch. */
  readonly position: Position;
  readonly span: LogSpan;
  readonly changes: Change[];
  bytes: number;
}

const FULL_BYTES = 4 * 2 ** 20;
const SLICE_MS = 40;
const SLICE_OVERHEAD_BYTES = 1024;
const CHANGE_OVERHEAD_BYTES = 100;

/** What the delayed check has read from the log and not yet finished checking. */
export class Backlog {
  /** Set once the cursor can go no further in this pass over the log. */
  isStuck = false;
  readonly #delayMs: number;
  #spans: LogSpan[] = [];
  #slices: Slice[] = [];
  #bytes = 0;

  constructor(delayMs: number) {
    this.#delayMs = delayMs;
  }

  /** With more than two shards, all of them together get the space of two. */
  isFull(shards: number): boolean {
    return this.#bytes >= FULL_BYTES / Math.max(1, shards / 2);
  }

  get oldestMs(): number | null {
    return this.#slices[0]?.committedMs ?? null;
  }

  add(batch: LogBatch, nowMs: number, isChecked: (table: string) => boolean): void {
    const { position } = batch;
    const span: LogSpan = { position: batch.resumable ? position : null, holds: 0, counts: new Map() };
    if (!this.isStuck) this.#spans.push(span);
    const timeOf = commitClock(batch, nowMs);
    const latest = new Map<string, Slice>();
    for (const change of batch.changes) {
      const table = change.shape.name;
      const committedMs = timeOf(change);
      let slice = latest.get(table);
      if (!slice && !isChecked(table)) continue;
      if (!slice || committedMs > Math.max(slice.committedMs + SLICE_MS, nowMs - this.#delayMs)) {
        slice = { table, committedMs, position, span, changes: [], bytes: SLICE_OVERHEAD_BYTES };
        latest.set(table, slice);
        this.#slices.push(slice);
        this.#bytes += slice.bytes;
        span.holds++;
      }
      const bytes = CHANGE_OVERHEAD_BYTES + changeBytes(change);
      slice.changes.push(change);
      slice.bytes += bytes;
      this.#bytes += bytes;
    }
  }

  /** Removes the slices that are old enough and ready, in log order. They keep their holds. */
  take(nowMs: number, isReady: (slice: Slice) => boolean): Slice[] {
    const { due = [], waiting = [] } = Object.groupBy(this.#slices, (slice) =>
      slice.committedMs + this.#delayMs <= nowMs && isReady(slice) ? 'due' : 'waiting',
    );
    this.#slices = waiting;
    for (const { bytes } of due) this.#bytes -= bytes;
    return due;
  }

  /** Removes the finished spans at the start. Finished spans behind a held one are merged, so they cannot pile up. */
  advance(): Advance {
    const joined: LogSpan[] = [{ position: null, holds: 0, counts: new Map() }];
    for (const span of this.#spans) {
      const last = joined.at(-1) as LogSpan;
      if (last.holds > 0 || span.holds > 0) joined.push(span);
      else {
        last.position = span.position ?? last.position;
        for (const [table, count] of span.counts) addCount(last.counts, table, count);
      }
    }
    this.#spans = joined.slice(1);
    return joined[0] as LogSpan;
  }
}

/**
 * Returns a function that gives each change of a batch, in order, its commit time by Tandem's clock. The log's own time
 * is used if it lies between the batch's first commit and now. Otherwise the source's clock is wrong, and only its
 * intervals are used.
 */
function commitClock({ changes, ageMs }: LogBatch, nowMs: number): (change: Change) => number {
  const startMs = nowMs - ageMs;
  const firstUs = changes[0]?.timeUs ?? 0;
  let latestMs = startMs;
  return ({ timeUs }) => {
    // Some logs truncate their times to whole seconds.
    const loggedMs = timeUs / 1000 + (timeUs % 1e6 === 0 ? 1000 : 0);
    const isPlausible = loggedMs >= startMs - 1000 && loggedMs <= nowMs + 1000;
    latestMs = Math.min(nowMs, Math.max(latestMs, isPlausible ? loggedMs : startMs + (timeUs - firstUs) / 1000));
    return latestMs;
  };
}
