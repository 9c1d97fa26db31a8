import type { Change, ChangeLog, Position } from '../change/change-log.ts';
import { keyId, keyOf } from '../change/key.ts';
import type { RowStore } from '../change/row-store.ts';
import type { Write } from '../change/sink.ts';
import {
  type Column,
  columnIndex,
  type ForeignKey,
  type KeyedShape,
  narrowShape,
  pick,
  type TableShape,
} from '../change/table.ts';
import type { Row, Value } from '../change/value.ts';
import { chunks, Wakeup } from '../change/waiting.ts';
import type { Parking } from '../recover/parking.ts';
import type { QueuedWrite } from '../replicate/queued-write.ts';
import type { Tables } from '../replicate/tables.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import type { CascadeRecord } from '../state/records.ts';
import type { ForeignKeys } from './foreign-keys.ts';

interface CascadeParts {
  readonly foreignKeys: ForeignKeys;
  readonly store: PipelineStore;
  readonly tables: Tables;
  readonly changeLog: ChangeLog;
  readonly target: RowStore;
  readonly parking: Parking;
}

type Cells = readonly (Value | undefined)[];

/** A parent row's change. `after` is null when the row is gone. */
interface ParentChange {
  readonly before: Cells | null;
  readonly after: Cells | null;
}

/** The servers refuse a cascade deeper than this. */
const MOST_LEVELS = 15;
const TUPLES_PER_RECORD = 200;

/**
 * Cascades are missing from the log. This queues, on disk, the parent values whose dependents must be refreshed.
 *
 * A middle row that a cascade removed is known only by being on the target and no longer on the source. So its
 * dependents are also queued when a refresh finds it gone, and when it is inserted anew before that could be seen.
 */
export class Cascades {
  readonly queued = new Wakeup();
  isPending: boolean;
  readonly #parts: CascadeParts;

  constructor(parts: CascadeParts) {
    this.#parts = parts;
    this.isPending = parts.store.cascadeIds() !== null;
  }

  relays(table: string): boolean {
    return this.#parts.foreignKeys.relays(table);
  }

  noteChanges(changes: readonly Change[], position: Position): void {
    const { foreignKeys } = this.#parts;
    if (foreignKeys.isEmpty) return;
    const ofParents = changes.filter(({ shape }) => foreignKeys.from(shape.name).length > 0);
    const byShape = Map.groupBy(ofParents, ({ shape }) => shape);
    this.#queue([...byShape].flatMap(([shape, some]) => this.#records(shape, some, position)));
  }

  noteInserts(writes: readonly QueuedWrite[]): void {
    if (this.#parts.foreignKeys.isEmpty) return;
    const inserts = writes.filter(
      ({ origin, row, shape }) => row && origin !== 'image' && origin !== 'read' && this.relays(shape.name),
    );
    for (const [shape, some] of Map.groupBy(inserts, (write) => write.shape)) {
      this.noteRows(
        shape,
        some.map(({ row }) => row as Row),
        0,
      );
    }
  }

  /** Queues a refresh of the rows themselves. */
  noteKeys(writes: readonly Write[]): void {
    this.#queue(
      [...Map.groupBy(writes, ({ shape }) => shape)].flatMap(([shape, some]) => {
        const columns = pick(shape.columns, shape.key);
        const itself = { child: shape.name, columns: columns.map(({ name }) => name) };
        return this.#pack(
          itself,
          columns,
          some.map(({ key }) => key),
          0,
          null,
        ).map((record) => ({ ...record, blind: false }));
      }),
    );
  }

  /** Called between a refresh's read and its write. */
  async noteRefresh(shape: KeyedShape, writes: readonly Write[]): Promise<void> {
    const narrow = this.referencedShape(shape);
    const indexes = narrow.columns.map((column) => shape.columns.indexOf(column));
    const fresh = new Map(writes.map(({ key, row }) => [keyId(key), row && pick(row, indexes)]));
    const stored = await this.#parts.target.read(
      narrow,
      writes.map(({ key }) => key),
    );
    const changes = stored.map((before) => ({ before, after: fresh.get(keyId(keyOf(narrow, before))) ?? null }));
    this.#queue(this.#records(narrow, changes, null));
  }

  /** Queues the dependents of these rows, whatever became of them. */
  noteRows(
    shape: TableShape,
    rows: readonly Row[],
    updateLevels: number,
    keys = this.#parts.foreignKeys.from(shape.name),
  ): void {
    this.#queue(
      keys.flatMap((key) => {
        const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
        return indexes.includes(-1)
          ? []
          : this.#pack(
              key,
              pick(shape.columns, indexes),
              rows.map((row) => pick(row, indexes)),
              updateLevels,
              null,
            );
      }),
    );
  }

  /** The key, and the columns that dependents refer to. */
  referencedShape(shape: KeyedShape): KeyedShape {
    const written = this.#parts.store.tables.get(shape.name)?.columns ?? [];
    const names = this.#parts.foreignKeys.from(shape.name).flatMap(({ parentColumns }) => parentColumns);
    const indexes = names
      .filter((name) => written.includes(name.toLowerCase()))
      .map((name) => columnIndex(shape, name));
    return narrowShape(
      shape,
      indexes.filter((index) => index >= 0),
    );
  }

  /** For when the dependents cannot be found one by one. */
  levelBelow(table: string): void {
    for (const descendant of this.#parts.foreignKeys.descendants(table)) this.#parts.tables.missed(descendant);
  }

  #records(shape: TableShape, changes: readonly ParentChange[], position: Position | null): CascadeRecord[] {
    return this.#parts.foreignKeys.from(shape.name).flatMap((key) => {
      const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
      if (indexes.includes(-1)) return [];
      const affected: Cells[] = [];
      const updated: Cells[] = [];
      const shardAt = key.shardColumn === undefined ? -1 : columnIndex(shape, key.shardColumn);
      // Children that came before their parent are parked until it arrives.
      const awaitsParent = shardAt >= 0 && this.#parts.parking.hasEntries(key.child);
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
        this.levelBelow(shape.name);
        return [];
      }
      const columns = pick(shape.columns, indexes);
      return [
        ...this.#pack(key, columns, affected as Row[], 0, position),
        ...this.#pack(key, columns, updated as Row[], MOST_LEVELS, position),
      ];
    });
  }

  #pack(
    key: Pick<ForeignKey, 'child' | 'columns'>,
    parentColumns: readonly Column[],
    tuples: readonly Row[],
    updateLevels: number,
    position: Position | null,
  ): CascadeRecord[] {
    const { store, changeLog } = this.#parts;
    const child = store.tables.get(key.child);
    const limit = child?.incompleteTo;
    const blind =
      child?.incomplete === true ||
      Boolean(limit && changeLog.covers(limit, position ?? store.record.checkpoint ?? limit));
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

  #queue(records: readonly CascadeRecord[]): void {
    if (records.length === 0) return;
    this.#parts.store.queueCascades(records);
    this.isPending = true;
    this.queued.notify();
  }
}
