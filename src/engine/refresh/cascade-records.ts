import type { Position } from '../../model/change.ts';
import { type Column, columnIndex, type ForeignKey, pick, type TableShape } from '../../model/table.ts';
import type { Row, Value } from '../../model/value.ts';
import type { ChangeLog } from '../../ports/change-log.ts';
import { chunks } from '../../runtime/waiting.ts';
import type { CascadeRecord } from '../../state/records.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { lastSweep } from '../core/sweep-ledger.ts';
import { lowerCased } from '../core/table-fit.ts';

export interface RecordDeps extends Pick<RunDeps, 'settings' | 'shard' | 'foreignKeys' | 'store' | 'parking'> {
  readonly changeLog: ChangeLog;
}

type Cells = readonly (Value | undefined)[];

/** A parent row's change. `after` is null when the row is gone. */
interface ParentChange {
  readonly before: Cells | null;
  readonly after: Cells | null;
}

/** The servers refuse a cascade deeper than this. */
const MOST_LEVELS = 15;
export const TUPLES_PER_RECORD = 200;

/** Equal for two lists of columns whose values can be used for each other. Deferred keys store it. */
export const columnSignature = (columns: readonly Column[]): string =>
  JSON.stringify(columns.map(({ name, kind, charset }) => [name, kind, charset]));

/** Turns changes to parent rows into cascade records: the values by which their dependents can be found. */
export class CascadeRecords {
  readonly #deps: RecordDeps;
  readonly #onLost: (parent: string) => void;

  /** `onLost` is called with a parent table whose changes do not show those values. */
  constructor(deps: RecordDeps, onLost: (parent: string) => void) {
    this.#deps = deps;
    this.#onLost = onLost;
  }

  /** `position` is null for changes that a refresh has found. */
  ofChanges(shape: TableShape, changes: readonly ParentChange[], position: Position | null): CascadeRecord[] {
    const keys = this.#deps.foreignKeys.from(shape.name);
    const fits = (key: ForeignKey) => key.parentColumns.every((name) => columnIndex(shape, name) >= 0);
    // A foreign key that was discovered after its columns were renamed does not fit the rows logged before that.
    const isLost = (key: ForeignKey) =>
      !keys.some((other) => other.child === key.child && other.name === key.name && fits(other));
    if (position !== null && keys.some(isLost) && changes.some(({ before }) => before)) this.#onLost(shape.name);
    return keys.filter(fits).flatMap((key) => {
      const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
      const affected: Cells[] = [];
      const updated: Cells[] = [];
      const shardAt = key.shardColumn === undefined ? -1 : columnIndex(shape, key.shardColumn);
      // Children that came before their parent are parked until it arrives.
      const awaitsParent = shardAt >= 0 && this.#deps.parking.hasEntries(key.child);
      for (const { before, after } of changes) {
        if (!before) {
          if (awaitsParent && after) affected.push(pick(after, indexes));
          continue;
        }
        const old = pick(before, indexes);
        if (after?.[shardAt] !== undefined && after[shardAt] !== before[shardAt]) affected.push(old);
        const now = after && pick(after, indexes).map((cell, at) => (cell === undefined ? old[at] : cell));
        // A refresh cannot tell a deleted row from one whose key has changed.
        if (!now && (key.actsOnDelete || position === null)) affected.push(old);
        if (now && key.actsOnUpdate && now.some((cell, at) => cell !== old[at])) updated.push(old, now);
      }
      if ([...affected, ...updated].some((tuple) => tuple.includes(undefined))) {
        this.#onLost(shape.name);
        return [];
      }
      const columns = pick(shape.columns, indexes);
      return [
        ...this.pack(key, columns, affected as Row[], 0).map((record) => ({ ...record, deleted: position !== null })),
        ...this.pack(key, columns, updated as Row[], MOST_LEVELS),
      ].flatMap((record) => [record, ...this.#inherited(record)]);
    });
  }

  pack(
    key: Pick<ForeignKey, 'child' | 'columns' | 'shardColumn'>,
    parentColumns: readonly Column[],
    tuples: readonly Row[],
    updateLevels: number,
  ): CascadeRecord[] {
    const { store, foreignKeys } = this.#deps;
    const child = store.tables.get(key.child);
    const levels = [key.child, ...foreignKeys.descendants(key.child)];
    const blind =
      levels.some((table) => foreignKeys.relays(table) && this.#mayLackRows(table)) ||
      // The old tool may be ahead, and may have removed the middle rows before Tandem wrote their dependents.
      (child?.stage === 'shadow' && updateLevels === 0 && key.shardColumn === undefined);
    const columns = parentColumns.map(({ kind, charset, maxBytes, scale, padded, labels }, at) => {
      return { name: key.columns[at] as string, kind, charset, maxBytes, scale, padded, labels };
    });
    const whole = tuples.filter((tuple) => !tuple.includes(null));
    return [...chunks(whole, TUPLES_PER_RECORD)].map((some) => ({
      child: key.child,
      columns,
      tuples: some,
      updateLevels,
      blind,
    }));
  }

  /** Records for deeper dependents that hold all of the record's values, and so need no middle row to be found. */
  #inherited(record: CascadeRecord, above: readonly string[] = []): CascadeRecord[] {
    const path = [...above, record.child];
    return this.#deps.foreignKeys.from(record.child).flatMap(({ child, columns, parentColumns }) => {
      const referred = lowerCased(parentColumns);
      const names = record.columns.flatMap(({ name }) => columns[referred.indexOf(name.toLowerCase())] ?? []);
      if (names.length < record.columns.length || path.includes(child)) return [];
      const onward = this.pack({ child, columns: names }, record.columns, record.tuples, record.updateLevels);
      return onward.flatMap((next) => [next, ...this.#inherited(next, path)]);
    });
  }

  /**
   * Whether the target's rows may be missing or older than the log assumes. This uses the saved checkpoint, because a
   * batch may begin before `incompleteTo` and end after it.
   */
  isIncomplete(table: string): boolean {
    const { store, changeLog } = this.#deps;
    const { checkpoint } = store.record;
    const { incomplete = false, incompleteTo = null } = store.tables.get(table) ?? {};
    return (
      incomplete || (incompleteTo !== null && (checkpoint === null || !changeLog.covers(checkpoint, incompleteTo)))
    );
  }

  /** Whether the target may lack a middle row, or the values by which its dependents refer to it. */
  #mayLackRows(table: string): boolean {
    const { store, settings, foreignKeys } = this.#deps;
    const record = store.tables.get(table);
    if (!record) return false;
    if (this.isIncomplete(table)) return true;
    const { columns } = record;
    const referred = lowerCased(foreignKeys.from(table).flatMap(({ parentColumns }) => parentColumns));
    if (!referred.every((name) => columns.includes(name))) return true;
    // With no first copy, only a sweep can show that the target has the older rows.
    return settings.snapshot.mode === 'never' && lastSweep(store, table)?.differences !== 0;
  }
}
