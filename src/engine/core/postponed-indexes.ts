import type { Problem } from '../../model/fault.ts';
import { stageWrites } from '../../model/settings.ts';
import { listNames } from '../../model/text.ts';
import type { DatabaseRecord } from '../../ports/target-record.ts';
import { inParallel } from '../../runtime/waiting.ts';
import type { Checkpoints } from './checkpoints.ts';
import { indexesIn, indexesKey } from './ownership/entries.ts';
import type { RunInputs } from './run-inputs.ts';
import type { Tables } from './tables.ts';

interface IndexParts extends Pick<RunInputs, 'ports' | 'store' | 'runtime'> {
  readonly tables: Tables;
  readonly checkpoints: Checkpoints;
}

const BUILDS_AT_ONCE = 2;

/**
 * The indexes that the first copy leaves out of a table until it has its rows. They are listed in the target's record
 * from before they are dropped until after they are built, so neither a crash nor an older state can lose one.
 */
export class PostponedIndexes {
  readonly #parts: IndexParts;
  /** The tables that had such a list when the record was last read. */
  #waiting = new Set<string>();

  constructor(parts: IndexParts) {
    this.#parts = parts;
  }

  isWaiting(table: string): boolean {
    return this.#waiting.has(table);
  }

  /** Call before the table's first row is copied. */
  async postpone(table: string, estimatedRows: number): Promise<void> {
    const { editor, sink } = this.#parts.ports.target;
    const { record } = sink;
    if (!record) return;
    await editor.dropIndexes?.(table, estimatedRows, async (indexes) => {
      for (let isNoted = false; !isNoted; ) {
        const seen = await record.read();
        const key = this.#keyOf(seen, table);
        const value = JSON.stringify({ indexes: [...indexesIn(seen, key), ...indexes] });
        isNoted = await record.edit([{ key, seen: seen.entries.get(key)?.revision ?? 0, value }]);
      }
      this.#waiting.add(table);
      // A failover could lose the list and keep the drop. After a receipt, the drop's check of the lease would fail.
      await this.#parts.checkpoints.saveAfterWrites(() => {});
    });
  }

  /** Builds the indexes of every table that this shard may write. Without `known`, it reads the record itself. */
  async build(known?: DatabaseRecord): Promise<void> {
    const { ports, store, tables, runtime } = this.#parts;
    const { editor, sink } = ports.target;
    const { record } = sink;
    if (!record || !editor.addIndexes) return;
    const seen = known ?? (await record.read());
    this.review(seen);
    const mayWrite = (table: string) => store.tables.get(table)?.claimed && stageWrites(tables.stageOf(table));
    await inParallel([...this.#waiting], BUILDS_AT_ONCE, async (table) => {
      if (!mayWrite(table)) return;
      const key = this.#keyOf(seen, table);
      runtime.log.info({ table }, 'Building the indexes on the target');
      await editor.addIndexes?.(table, indexesIn(seen, key));
      await record.edit([{ key, seen: seen.entries.get(key)?.revision ?? 0, value: null }]);
      this.#waiting.delete(table);
    });
  }

  review(seen: DatabaseRecord): void {
    const tables = this.#parts.store.tables.keys();
    this.#waiting = new Set(tables.filter((table) => seen.entries.has(this.#keyOf(seen, table))));
  }

  /** Reports the tables that left the stages that write in the middle of the first copy. */
  notices(): Problem[] {
    const stuck = [...this.#waiting].filter((table) => !stageWrites(this.#parts.tables.stageOf(table)));
    if (stuck.length === 0) return [];
    const message = `The target may lack indexes of ${listNames(stuck)}, which Tandem had left out until the end of the first copy.`;
    const next = 'Move each such table to a stage in which Tandem writes. It then builds them.';
    return [{ code: 'definition_left_out', message, next }];
  }

  #keyOf(record: DatabaseRecord, table: string): string {
    return indexesKey(record, this.#parts.store.tables.get(table)?.renamedTo ?? table);
  }
}
