import type { Change, Position } from '../change/change-log.ts';
import { keyId, keyOf } from '../change/key.ts';
import type { RowStore } from '../change/row-store.ts';
import type { Write } from '../change/sink.ts';
import { columnIndex, type KeyedShape, narrowShape, pick, type TableShape } from '../change/table.ts';
import type { Row } from '../change/value.ts';
import { Wakeup } from '../change/waiting.ts';
import type { QueuedWrite } from '../replicate/queued-write.ts';
import type { Tables } from '../replicate/tables.ts';
import type { CascadeRecord } from '../state/records.ts';
import { CascadeRecords, type RecordParts } from './cascade-records.ts';

interface CascadeParts extends RecordParts {
  readonly tables: Tables;
  readonly target: RowStore;
}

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
  readonly #records: CascadeRecords;
  /** For each table, the last record that may concern its rows. Those of an earlier run may concern any. */
  readonly #awaited = new Map<string, number>();
  readonly #inheritedId: number;
  #doneId = 0;

  constructor(parts: CascadeParts) {
    this.#parts = parts;
    this.#records = new CascadeRecords(parts, (parent) => this.#levelBelowLater(parent));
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
    this.#queue([...byShape].flatMap(([shape, some]) => this.#records.ofChanges(shape, some, position)));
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
        return this.#records
          .pack(
            itself,
            columns,
            some.map(({ key }) => key),
            0,
          )
          .map((record) => ({ ...record, blind: false, areKeys: true }));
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
    this.#queue(this.#records.ofChanges(narrow, changes, null));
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
          : this.#records.pack(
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
