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
import { lowerCased } from '../replicate/table-fit.ts';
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
export const TUPLES_PER_RECORD = 200;

/**
 * Cascades are missing from the log. This queues, on disk, the parent values whose dependents must be refreshed.
 *
 * A middle row that a cascade removed is known only by being on the target and no longer on the source. So its
 * dependents are also queued when a refresh finds it gone, and whenever the target may lose sight of it: when it is
 * written over before that could be seen, or was never written.
 */
export class Cascades {
  readonly queued = new Wakeup();
  isPending: boolean;
  readonly #parts: CascadeParts;
  /** For each table, the last record that may concern its rows. Those of an earlier run may concern any. */
  readonly #awaited = new Map<string, number>();
  readonly #inheritedId: number;
  #doneId = 0;

  constructor(parts: CascadeParts) {
    this.#parts = parts;
    this.#inheritedId = parts.store.cascadeIds()?.last ?? 0;
    this.isPending = this.#inheritedId > 0;
  }

  /** The records up to this one have been followed. */
  noteDone(id: number): void {
    this.#doneId = id;
    this.isPending = this.#parts.store.cascadeIds() !== null;
    this.queued.notify();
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

  /** Called before a lane folds its batch. */
  noteBatch(writes: readonly QueuedWrite[]): void {
    if (this.isPending)
      this.noteImages(writes.filter(({ origin, shape }) => origin !== 'read' && this.#isAwaited(shape.name)));
  }

  /** Whether writing an image would erase values that a queued cascade has yet to find on the target. */
  mustRefresh(shape: KeyedShape): boolean {
    return this.#isAwaited(shape.name) && !this.#isReferredToByKey(shape);
  }

  /** Queues the dependents of middle rows whose images may never show on the target, or not as new rows. */
  noteImages(writes: readonly QueuedWrite[]): void {
    if (this.#parts.foreignKeys.isEmpty) return;
    const middles = writes.filter(({ shape }) => this.relays(shape.name));
    for (const [shape, some] of Map.groupBy(middles, (write) => write.shape)) {
      if (this.#isReferredToByKey(shape)) {
        this.noteRows(
          narrowShape(shape, []),
          some.filter(({ origin }) => origin !== 'image').map(({ key }) => key),
          0,
        );
      } else {
        this.noteRows(
          shape,
          some.flatMap(({ row }) => (row ? [row] : [])),
          0,
        );
        if (some.some(({ origin }) => origin === 'unknown')) this.#levelBelowLater(shape.name);
      }
    }
  }

  /** Called before these writes settle DLQ entries, which were the only sign that the target lacked a middle row. */
  noteSettled(shape: KeyedShape, writes: readonly Write[]): void {
    const { parking } = this.#parts;
    if (!this.relays(shape.name) || !parking.hasEntries(shape.name)) return;
    const settled = writes.filter(({ key }) => parking.holds(shape.name, keyId(key)));
    if (this.#isReferredToByKey(shape))
      this.noteRows(
        narrowShape(shape, []),
        settled.filter(({ row }) => !row).map(({ key }) => key),
        0,
      );
    else if (settled.length > 0) this.#levelBelowLater(shape.name);
  }

  /** Whether a delete may have passed through middle rows that the target does not show. */
  isBlind({ child, blind, updateLevels }: CascadeRecord): boolean {
    return blind || (updateLevels === 0 && this.#parts.parking.hasEntries(child));
  }

  /** Queues a refresh of the rows themselves. */
  noteKeys(writes: readonly QueuedWrite[]): void {
    this.noteImages(writes);
    this.#queue(
      [...Map.groupBy(writes, ({ shape }) => shape)].flatMap(([shape, some]) => {
        const columns = pick(shape.columns, shape.key);
        const itself = { child: shape.name, columns: columns.map(({ name }) => name) };
        return this.#pack(
          itself,
          columns,
          some.map(({ key }) => key),
          0,
        ).map((record) => ({ ...record, blind: false, areKeys: true }));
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
    // A parent that comes to this shard brings its children.
    const known = new Set(stored.map((row) => keyId(keyOf(narrow, row))));
    const arrivals = [...fresh].flatMap(([id, row]) => (row && !known.has(id) ? [row] : []));
    this.noteRows(
      narrow,
      arrivals,
      0,
      this.#parts.foreignKeys.from(shape.name).filter((key) => key.shardColumn),
    );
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

  /** Judged by the saved checkpoint, since a batch may begin before the limit and end after it. */
  #mayLackRows(table: string): boolean {
    const { store, changeLog } = this.#parts;
    const { checkpoint } = store.record;
    const { incomplete = false, incompleteTo = null } = store.tables.get(table) ?? {};
    return (
      incomplete || (incompleteTo !== null && (checkpoint === null || !changeLog.covers(checkpoint, incompleteTo)))
    );
  }

  /** Whether a queued cascade may have changed rows of this middle table. */
  #isAwaited(table: string): boolean {
    return this.isPending && this.relays(table) && (this.#awaited.get(table) ?? this.#inheritedId) > this.#doneId;
  }

  #isReferredToByKey(shape: KeyedShape): boolean {
    const isInKey = (name: string) => shape.key.includes(columnIndex(shape, name));
    return this.#parts.foreignKeys.from(shape.name).every(({ parentColumns }) => parentColumns.every(isInKey));
  }

  /** Through the queue, as older images of the dependents must land first. */
  #levelBelowLater(table: string): void {
    this.#queue([{ child: table, columns: [], tuples: [], updateLevels: 0, blind: true }]);
  }

  #records(shape: TableShape, changes: readonly ParentChange[], position: Position | null): CascadeRecord[] {
    const keys = this.#parts.foreignKeys.from(shape.name);
    const fits = (key: ForeignKey) => key.parentColumns.every((name) => columnIndex(shape, name) >= 0);
    // A key that was learnt after its columns were renamed does not fit the rows that were logged before.
    const isLost = (key: ForeignKey) =>
      !keys.some((other) => other.child === key.child && other.name === key.name && fits(other));
    if (position !== null && keys.some(isLost) && changes.some(({ before }) => before))
      this.#levelBelowLater(shape.name);
    return keys.filter(fits).flatMap((key) => {
      const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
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
        this.#levelBelowLater(shape.name);
        return [];
      }
      const columns = pick(shape.columns, indexes);
      return [
        ...this.#pack(key, columns, affected as Row[], 0),
        ...this.#pack(key, columns, updated as Row[], MOST_LEVELS),
      ].flatMap((record) => [record, ...this.#inherited(record)]);
    });
  }

  #pack(
    key: Pick<ForeignKey, 'child' | 'columns' | 'shardColumn'>,
    parentColumns: readonly Column[],
    tuples: readonly Row[],
    updateLevels: number,
  ): CascadeRecord[] {
    const { store, foreignKeys } = this.#parts;
    const child = store.tables.get(key.child);
    const levels = [key.child, ...foreignKeys.descendants(key.child)];
    const blind =
      levels.some((table) => this.relays(table) && this.#mayLackRows(table)) ||
      // The old tool may be ahead, and have removed the middle rows before Tandem wrote their dependents.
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

  /** Dependents that hold all of a record's values themselves are found by those, whatever became of the middle rows. */
  #inherited(record: CascadeRecord, above: readonly string[] = []): CascadeRecord[] {
    const path = [...above, record.child];
    return this.#parts.foreignKeys.from(record.child).flatMap(({ child, columns, parentColumns }) => {
      const referred = lowerCased(parentColumns);
      const names = record.columns.flatMap(({ name }) => columns[referred.indexOf(name.toLowerCase())] ?? []);
      if (names.length < record.columns.length || path.includes(child)) return [];
      const onward = this.#pack({ child, columns: names }, record.columns, record.tuples, record.updateLevels);
      return onward.flatMap((next) => [next, ...this.#inherited(next, path)]);
    });
  }

  #queue(records: readonly CascadeRecord[]): void {
    if (records.length === 0) return;
    const { store, foreignKeys } = this.#parts;
    store.queueCascades(records);
    const id = store.cascadeIds()?.last ?? 0;
    for (const child of new Set(records.map((record) => record.child)))
      for (const table of [child, ...foreignKeys.descendants(child)]) this.#awaited.set(table, id);
    this.isPending = true;
    this.queued.notify();
  }
}
