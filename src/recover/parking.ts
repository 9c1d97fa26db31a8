import { displayValue } from '../change/display.ts';
import type { Fault } from '../change/fault.ts';
import { keyId } from '../change/key.ts';
import type { Logger } from '../change/runtime.ts';
import type { Write } from '../change/sink.ts';
import { type Column, pick } from '../change/table.ts';
import type { Row } from '../change/value.ts';
import type { DlqStore, ShownRow } from '../state/dlq-store.ts';

/** An entry shows a row to a person. A replay reads the source, so a long value need not be kept whole. */
const SHOWN_CHARACTERS = 4096;

export function showRow(columns: readonly Column[], row: Row): ShownRow {
  return Object.fromEntries(
    columns.map((column, index) => {
      const text = displayValue(column, row[index] ?? null);
      return [
        column.name,
        text && text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}… (${text.length} in all)` : text,
      ];
    }),
  );
}

/** One pipeline's way into and out of the DLQ. */
export class Parking {
  readonly #dlq: DlqStore;
  readonly #pipeline: string;
  readonly #log: Logger;

  constructor(dlq: DlqStore, pipeline: string, log: Logger) {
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
    this.#dlq.park(this.#pipeline, entries);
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
          name,
          writes.slice(start, end).map(({ key }) => keyId(key)),
        );
    }
  }

  hasEntries(table: string): boolean {
    return this.#dlq.hasEntries(this.#pipeline, table);
  }

  /** For when the rows are gone, or their keys mean nothing any more. */
  clear(table: string): void {
    while (this.#dlq.clearSome(this.#pipeline, table));
  }
}
