import type { Change, SchemaChange } from '../change/change-log.ts';
import { type Key, keyId } from '../change/key.ts';
import type { RowStore } from '../change/row-store.ts';
import type { Runtime } from '../change/runtime.ts';
import type { Write } from '../change/sink.ts';
import { columnIndex, type ForeignKey, type KeyedShape, narrowShape, pick, type TableShape } from '../change/table.ts';
import type { ForeignKeys } from '../refresh/foreign-keys.ts';
import type { Ports } from '../replicate/ports.ts';
import { lowerCased, sameNames } from '../replicate/table-fit.ts';
import type { Tables } from '../replicate/tables.ts';
import { DeletionStore } from '../state/cutover-store.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';

export interface DeletionParts {
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly tables: Tables;
  readonly foreignKeys: ForeignKeys;
  readonly runtime: Runtime;
}

/** How far behind an old tool may be, and how long after `live` it may be started again and replay. */
const KEEP_MS = 3 * 86_400_000;
const PRUNE_EVERY_MS = 600_000;
/** Stands for every key of a table. No key has this id. */
const EVERY_KEY = '\u0104';

/**
 * A row that only the target has may be history that the source has purged, or one whose delete an old tool never
 * delivered. Only the log tells them apart, so its deletes are remembered while another tool may write the table.
 */
export class Deletions {
  readonly #parts: DeletionParts;
  readonly #store: DeletionStore;

  constructor(parts: DeletionParts) {
    this.#parts = parts;
    this.#store = new DeletionStore(parts.store.database, parts.store.name);
  }

  noteChanges(changes: readonly Change[]): void {
    const gone: [string, Key][] = [];
    let shape: TableShape | null = null;
    let keyed: KeyedShape | null = null;
    for (const change of changes) {
      const { before, after } = change;
      if (before === null) continue;
      if (change.shape !== shape) {
        shape = change.shape;
        keyed = this.#remembers(shape.name) ? this.#parts.tables.keyed(shape) : null;
      }
      if (!keyed || (after && keyed.key.every((at) => after[at] === undefined || after[at] === before[at]))) continue;
      const key = pick(before, keyed.key);
      if (!key.includes(undefined)) gone.push([keyed.name, key as Key]);
    }
    this.#add(gone.map(([table, key]) => [table, keyId(key)]));
  }

  noteSchemaChange({ effects }: SchemaChange): void {
    const emptied = effects.filter(({ action, table }) => action === 'truncate' && this.#remembers(table));
    this.#add(emptied.map(({ table }) => [table, EVERY_KEY]));
  }

  /** A cascade's deletes are not in the log, and show only as refreshes. The writes are of one table. */
  noteRefreshed(written: readonly Write[]): void {
    const table = written[0]?.shape.name;
    if (table === undefined || !this.#parts.foreignKeys.isChild(table) || !this.#remembers(table)) return;
    this.#add(written.filter(({ row }) => row === null).map(({ key }) => [table, keyId(key)]));
  }

  has(table: string, key: Key): boolean {
    const keyedTable = this.#withKeyColumns(table);
    return this.#store.has(keyedTable, keyId(key)) || this.#store.has(keyedTable, EVERY_KEY);
  }

  /** Of rows that only the target has, those that may go: they were deleted, or their parent was, or they moved. */
  async explained(shape: KeyedShape, keys: readonly Key[]): Promise<Key[]> {
    const { source, check } = this.#parts.ports;
    const open = keys.filter((key) => !this.has(shape.name, key));
    if (open.length === 0) return [...keys];
    const unexplained = new Set(open.map(keyId));
    for (const key of await check.source.read(narrowShape(shape, []), open)) unexplained.delete(keyId(key));
    for (const foreignKey of source.catalog.tables.get(shape.name)?.foreignKeys ?? []) {
      for (const key of await this.#orphans(check.target, shape, foreignKey, open)) unexplained.delete(keyId(key));
    }
    return keys.filter((key) => !unexplained.has(keyId(key)));
  }

  async prune(signal: AbortSignal): Promise<never> {
    const { runtime } = this.#parts;
    for (;;) {
      while (this.#store.removeSomeBefore(runtime.nowMs() - KEEP_MS)) await runtime.sleep(1, signal);
      await runtime.sleep(PRUNE_EVERY_MS, signal);
    }
  }

  /** No cascade is followed in `verify`, so its dependents are known by the parent that they name. */
  async #orphans(target: RowStore, shape: KeyedShape, foreignKey: ForeignKey, keys: readonly Key[]): Promise<Key[]> {
    const { tables } = this.#parts.store;
    const { parent, parentColumns, columns, actsOnDelete, actsOnUpdate } = foreignKey;
    const parentKey = tables.get(parent)?.key;
    if (!(actsOnDelete || actsOnUpdate) || !parentKey || !sameNames(parentKey, parentColumns)) return [];
    const own = lowerCased(parentKey).map((name) => columns[lowerCased(parentColumns).indexOf(name)] ?? '');
    if (!lowerCased(own).every((name) => tables.get(shape.name)?.columns.includes(name))) return [];
    const indexesIn = (some: TableShape) => own.map((name) => columnIndex(some, name));
    const narrow = narrowShape(shape, indexesIn(shape));
    const indexes = indexesIn(narrow);
    return (await target.read(narrow, keys))
      .filter((row) => !pick(row, indexes).includes(null) && this.#wasDeletedSingly(parent, pick(row, indexes)))
      .map((row) => row.slice(0, shape.key.length));
  }

  /** A TRUNCATE does not cascade. */
  #wasDeletedSingly(table: string, key: Key): boolean {
    return this.#store.has(this.#withKeyColumns(table), keyId(key));
  }

  #remembers(table: string): boolean {
    const record = this.#parts.store.tables.get(table);
    if (!record?.stage) return false;
    if (record.stage !== 'live' || record.handover === 'open') return true;
    return record.handover === 'done' && this.#parts.runtime.nowMs() - record.stageSinceMs < KEEP_MS;
  }

  /** Under another key, the same values name another row. */
  #withKeyColumns(table: string): string {
    return `${table} (${this.#parts.store.tables.get(table)?.key})`;
  }

  #add(deleted: readonly (readonly [table: string, id: string])[]): void {
    if (deleted.length === 0) return;
    this.#store.add(
      deleted.map(([table, id]) => [this.#withKeyColumns(table), id]),
      this.#parts.runtime.nowMs(),
    );
  }
}
