import type { Fault } from '../change/fault.ts';
import { type Key, keyId } from '../change/key.ts';
import type { Logger } from '../change/runtime.ts';
import type { Write } from '../change/sink.ts';
import { pick } from '../change/table.ts';
import type { DlqStore } from '../state/dlq-store.ts';
import type { Mismatch } from '../verify/judge.ts';
import { showRow } from './show-row.ts';

/** One pipeline's way into and out of the DLQ. */
export class Parking {
  readonly #dlq: DlqStore;
  readonly #pipeline: string;
  readonly #shard: number;
  readonly #log: Logger;

  constructor(dlq: DlqStore, pipeline: string, shard: number, log: Logger) {
    this.#shard = shard;
    this.#dlq = dlq;
    this.#pipeline = pipeline;
    this.#log = log;
  }

  reject(refused: ReadonlyMap<Write, Fault>): void {
    const [first] = refused;
    if (!first) return;
    const entries = [...refused].map(([{ shape, key, row }, fault]) => ({
      table: shape.name,
      keyId: keyId(key),
      key,
      shownKey: showRow(pick(shape.columns, shape.key), key),
      reason: 'rejected' as const,
      error: fault.message,
      sourceRow: row && showRow(pick(shape.columns, shape.copied), pick(row, shape.copied)),
    }));
    this.#dlq.park(this.#pipeline, this.#shard, entries);
    // The server's message may quote a value, which belongs in the DLQ and not in the log.
    const facts = {
      table: first[0].shape.name,
      rows: entries.length,
      code: first[1].code,
      next: 'See them with `tandem dlq list`.',
    };
    this.#log.warn(facts, 'Parked rows that the target rejects');
  }

  /** A good write settles the row's entry. The writes of one table should be next to one another. */
  settle(writes: readonly Write[]): void {
    for (let start = 0, end = 0; start < writes.length; start = end) {
      const { name } = (writes[start] as Write).shape;
      while (writes[end]?.shape.name === name) end++;
      if (this.hasEntries(name))
        this.#dlq.settle(
          this.#pipeline,
          this.#shard,
          name,
          writes.slice(start, end).map(({ key }) => keyId(key)),
        );
    }
  }

  /** `logged` says whether the source's log deleted an `extra` row. If not, it may be history, and waits for an operator. */
  found(mismatches: readonly Mismatch[], _logged: (mismatch: Mismatch) => boolean): void {
    this.#dlq.park(
      this.#pipeline,
      this.#shard,
      mismatches.map((mismatch) => ({ ...mismatch, keyId: keyId(mismatch.key) })),
    );
  }

  /** A check that finds these rows right settles their entries. */
  matched(table: string, keys: readonly Key[]): void {
    if (this.hasEntries(table)) this.#dlq.settle(this.#pipeline, this.#shard, table, keys.map(keyId));
  }

  /** One entry stands for all of a table's changes that could not be checked. A count of 0 removes it. */
  unverified(table: string, changes: number, cause: string): void {
    const entry = { table, keyId: '\u0103', key: [], shownKey: {}, reason: 'unverified' as const, sourceRow: null };
    if (changes === 0) this.#dlq.settle(this.#pipeline, this.#shard, table, [entry.keyId]);
    else
      this.#dlq.park(this.#pipeline, this.#shard, [
        { ...entry, error: `${changes} changes are not checked yet. ${cause}` },
      ]);
  }

  /** Whether any shard has an open entry for the key. */
  holds(table: string, id: string): boolean {
    return this.#dlq.holds(this.#pipeline, table, id);
  }

  hasEntries(table: string): boolean {
    return this.#dlq.hasEntries(this.#pipeline, table);
  }

  /** For when the rows are gone, or their keys mean nothing any more. */
  clear(table: string): void {
    while (this.#dlq.clearSome(this.#pipeline, this.#shard, table));
  }
}
