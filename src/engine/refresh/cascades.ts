import type { Change, Position } from '../../model/change.ts';
import { type Key, keyId, keyOf, keysOf } from '../../model/key.ts';
import { columnIndex, type KeyedShape, narrowShape, pick, type TableShape } from '../../model/table.ts';
import type { Row } from '../../model/value.ts';
import type { RowStore } from '../../ports/row-store.ts';
import type { Write } from '../../ports/sink.ts';
import type { Wakeup } from '../../runtime/waiting.ts';
import { CURRENT } from '../../state/dlq-causes.ts';
import type { OtherShards } from '../../state/other-shards.ts';
import type { CascadeRecord } from '../../state/records.ts';
import type { QueuedWrite } from '../core/queued-write.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { isAdopted, PRUNE_AND_COPY } from '../core/tables.ts';
import { CascadeRecords, type RecordDeps } from './cascade-records.ts';

interface CascadeDeps extends RecordDeps, Pick<RunDeps, 'tables' | 'router'> {
  readonly target: RowStore;
  readonly otherShards: OtherShards;
}

type KeyReason = NonNullable<CascadeRecord['reason']>;

/** A record with no values, which has every table below this one reconciled in full. */
const blindRecord = (table: string): CascadeRecord => ({
  child: table,
  columns: [],
  tuples: [],
  updateLevels: 0,
  blind: true,
});

/**
 * The log has no row events for cascades. This class queues, on disk, the parent values whose dependents must be
 * refreshed.
 *
 * A middle row is both a child and a parent in a chain of cascades. The only sign that a cascade removed one is that
 * the target has it and the source no longer does. So its dependents are also queued when a refresh finds it gone, and
 * whenever that sign may be lost: when the row is overwritten first, or was never written.
 *
 * Only one shard has a middle row of a sharded table, but its dependents may be on any. So whatever is queued because
 * of such a row is queued on every shard.
 */
export class Cascades {
  readonly queued: Wakeup;
  readonly #deps: CascadeDeps;
  readonly #records: CascadeRecords;
  /** For each table, the id of the last record that may affect it. Records from an earlier run may affect any table. */
  readonly #awaited = new Map<string, number>();
  readonly #inheritedId: number;
  #doneId = 0;
  #isPending: boolean;
  #handoversSeen: number;

  constructor(deps: CascadeDeps) {
    this.#deps = deps;
    this.#records = new CascadeRecords(deps, (parent) => this.#reconcileBelowLater(parent));
    this.#inheritedId = deps.store.cascadeIds()?.last ?? 0;
    this.#isPending = this.#inheritedId > 0;
    this.#handoversSeen = deps.otherShards.activity.handovers;
    this.queued = deps.otherShards.activity.changed;
  }

  get isPending(): boolean {
    const { handovers } = this.#deps.otherShards.activity;
    if (handovers !== this.#handoversSeen) this.#isPending = this.#deps.store.cascadeIds() !== null;
    this.#handoversSeen = handovers;
    return this.#isPending;
  }

  /** Whether some cascade passes through a sharded table. */
  get spansShards(): boolean {
    return this.#deps.shard.count > 1 && this.#deps.store.tables.keys().some((table) => this.#isShardedMiddle(table));
  }

  /** Whether a cascade that another shard finds can reach this table. */
  dependsOnOtherShards(table: string): boolean {
    const { foreignKeys, shard } = this.#deps;
    if (shard.count === 1) return false;
    const ancestors = new Set(foreignKeys.into(table).map(({ parent }) => parent));
    for (const name of ancestors) for (const { parent } of foreignKeys.into(name)) ancestors.add(parent);
    return ancestors.values().some((name) => this.#isShardedMiddle(name));
  }

  /** Notes that the records up to this id have been processed. */
  noteDone(id: number): void {
    this.#doneId = id;
    this.#isPending = this.#deps.store.cascadeIds() !== null;
    this.queued.notify();
  }

  /** Whether the table is in the middle of a chain of cascades. */
  relays(table: string): boolean {
    return this.#deps.foreignKeys.relays(table);
  }

  noteChanges(changes: readonly Change[], position: Position): void {
    const { foreignKeys } = this.#deps;
    if (foreignKeys.isEmpty) return;
    const ofParents = changes.filter(({ shape }) => foreignKeys.from(shape.name).length > 0);
    const byShape = Map.groupBy(ofParents, ({ shape }) => shape);
    this.#queue([...byShape].flatMap(([shape, some]) => this.#records.ofChanges(shape, some, position)));
  }

  /** Called before a lane folds its batch. */
  noteBatch(writes: readonly QueuedWrite[]): void {
    if (!this.isPending && (this.#deps.shard.count === 1 || !this.#deps.foreignKeys.hasRelays)) return;
    for (const [table, some] of Map.groupBy(writes, ({ shape }) => shape.name))
      if (this.isAwaited(table)) this.noteImages(some.filter(({ origin }) => origin !== 'read'));
  }

  /**
   * Called as logged rows are handed to the lanes. An old tool that is ahead may already have cascaded through their
   * parents, and an adopted table's prune could not tell such rows from history. So they are queued to be read again,
   * while the log is still the reason for touching them.
   */
  noteWrites(writes: readonly QueuedWrite[]): void {
    const { foreignKeys, tables } = this.#deps;
    if (!foreignKeys.hasRelays) return;
    for (const [shape, some] of Map.groupBy(writes, (write) => write.shape)) {
      const isBelowShadow = foreignKeys
        .into(shape.name)
        .some(({ parent }) => this.relays(parent) && tables.stageOf(parent) !== 'live');
      if (isBelowShadow && isAdopted(this.#deps, shape.name))
        this.queueKeys(shape, keysOf(some.filter(({ row }) => row)), 'logged');
    }
  }

  /** Whether writing an image would erase values that a queued cascade has yet to find on the target. */
  mustRefresh(shape: KeyedShape): boolean {
    return this.isAwaited(shape.name) && !this.#isReferredToByKey(shape);
  }

  /** Queues the dependents of middle rows whose images may never reach the target, or may overwrite an older row. */
  noteImages(writes: readonly QueuedWrite[]): void {
    if (this.#deps.foreignKeys.isEmpty) return;
    const middles = writes.filter(({ shape }) => this.relays(shape.name));
    for (const [shape, some] of Map.groupBy(middles, (write) => write.shape)) {
      if (this.#isReferredToByKey(shape)) {
        this.noteRows(narrowShape(shape, []), keysOf(some.filter(({ origin }) => origin !== 'image')), 0);
      } else {
        const rows = some.flatMap(({ row }) => (row ? [row] : []));
        this.noteRows(shape, rows, 0);
        if (some.some(({ origin }) => origin === 'unknown')) this.#reconcileBelowLater(shape.name);
      }
    }
  }

  /** Called before these writes close DLQ entries, which were the only sign that the target lacked a middle row. */
  noteSettled(shape: KeyedShape, writes: readonly Write[]): void {
    const { parking } = this.#deps;
    if (!this.relays(shape.name) || !parking.hasEntries(shape.name)) return;
    // Another shard's entry outlives these writes, so acting on it would reconcile the table forever.
    const parked = new Set(parking.entries(shape.name, keysOf(writes), CURRENT).map((entry) => entry.keyId));
    const settled = writes.filter(({ key }) => parked.has(keyId(key)));
    if (this.#isReferredToByKey(shape))
      this.noteRows(narrowShape(shape, []), keysOf(settled.filter(({ row }) => !row)), 0);
    else if (settled.length > 0) this.#reconcileBelowLater(shape.name);
  }

  /** Queues the dependents of middle rows that the target lacked or had wrong, since a cascade may have been missed. */
  noteUnseen(shape: KeyedShape, keys: readonly Key[]): void {
    if (!this.relays(shape.name)) return;
    if (this.#isReferredToByKey(shape)) this.noteRows(narrowShape(shape, []), keys, 0);
    else this.#reconcileBelowLater(shape.name);
  }

  /** Whether a delete may have passed through middle rows that the target does not show. */
  isBlind({ child, blind, updateLevels }: CascadeRecord): boolean {
    return blind || (updateLevels === 0 && this.#deps.parking.hasEntries(child, CURRENT));
  }

  /** Queues a refresh of the rows instead of writing their images. */
  noteKeys(writes: readonly QueuedWrite[], reason: KeyReason): void {
    this.noteImages(writes);
    // Until a checkpoint passes these writes, a restart reads them again. Saving that checkpoint syncs the keys too.
    this.#deps.store.database.unsynced(() => {
      for (const [shape, some] of Map.groupBy(writes, (write) => write.shape))
        this.queueKeys(shape, keysOf(some), reason);
    });
  }

  /** Queues a refresh of the rows themselves, to run once the stream has caught up. */
  queueKeys(shape: KeyedShape, keys: readonly Key[], reason: KeyReason): void {
    const columns = pick(shape.columns, shape.key);
    const itself = { child: shape.name, columns: columns.map(({ name }) => name) };
    const records = this.#records.pack(itself, columns, keys, 0);
    this.#queue(records.map((record) => ({ ...record, blind: false, areKeys: true, reason })));
  }

  /** Called between a refresh's read and its write. */
  async noteRefresh(shape: KeyedShape, offered: readonly Write[]): Promise<void> {
    // A row that the target keeps refusing differs at every refresh, which would reconcile its table forever.
    const entries = this.#deps.parking.entries(shape.name, keysOf(offered));
    const refused = new Set(
      entries.filter(({ reason, detail }) => reason === 'rejected' && detail === 'plain').map((entry) => entry.keyId),
    );
    const writes = offered.filter(({ key, row }) => !row || !refused.has(keyId(key)));
    const narrow = this.referencedShape(shape);
    const indexes = narrow.columns.map((column) => shape.columns.indexOf(column));
    const fresh = new Map(writes.map(({ key, row }) => [keyId(key), row && pick(row, indexes)]));
    const stored = await this.#deps.target.read(narrow, keysOf(writes));
    const changes = stored.map((before) => ({ before, after: fresh.get(keyId(keyOf(narrow, before))) ?? null }));
    this.#queueBelow(shape.name, this.#records.ofChanges(narrow, changes, null));
    // A parent that moves to this shard brings its children.
    const known = new Set(stored.map((row) => keyId(keyOf(narrow, row))));
    const arrivals = [...fresh].flatMap(([id, row]) => (row && !known.has(id) ? [row] : []));
    const routingKeys = this.#deps.foreignKeys.from(shape.name).filter((key) => key.shardColumn);
    this.noteRows(narrow, arrivals, 0, routingKeys);
  }

  /** Queues the dependents of these rows, whatever became of them. */
  noteRows(
    shape: TableShape,
    rows: readonly Row[],
    updateLevels: number,
    keys = this.#deps.foreignKeys.from(shape.name),
  ): void {
    const records = keys.flatMap((key) => {
      const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
      if (indexes.includes(-1)) return [];
      const tuples = rows.map((row) => pick(row, indexes));
      return this.#records.pack(key, pick(shape.columns, indexes), tuples, updateLevels);
    });
    this.#queueBelow(shape.name, records);
  }

  /** A shape with only the key and the columns that dependents refer to. */
  referencedShape(shape: KeyedShape): KeyedShape {
    const written = this.#deps.store.tables.get(shape.name)?.columns ?? [];
    const names = this.#deps.foreignKeys.from(shape.name).flatMap(({ parentColumns }) => parentColumns);
    const indexes = names
      .filter((name) => written.includes(name.toLowerCase()))
      .map((name) => columnIndex(shape, name))
      .filter((index) => index >= 0);
    return narrowShape(shape, indexes);
  }

  /** Reconciles whole tables, when the cascade's rows or those below them cannot be found one by one. */
  reconcileTables({ child, deleted, tuples }: CascadeRecord, includesChild: boolean): void {
    const { foreignKeys, tables, otherShards } = this.#deps;
    const below = [...foreignKeys.descendants(child)];
    const changesNoValue = (table: string) =>
      foreignKeys.into(table).every((key) => !key.nullsOnDelete && key.shardColumn === undefined);
    const onlyRemoves = deleted === true && [child, ...below].every(changesNoValue);
    for (const table of includesChild ? [child, ...below] : below)
      tables.levelAgain(table, onlyRemoves ? ['prune'] : PRUNE_AND_COPY);
    // A record with no values is itself a request to reconcile, so it is not passed on again.
    if (tuples.length > 0 && [child, ...below].some((table) => this.#isShardedMiddle(table)))
      otherShards.give([{ ...blindRecord(child), deleted }]);
  }

  #isShardedMiddle(table: string): boolean {
    return this.relays(table) && this.#deps.router.ruleFor(table) !== null;
  }

  /** Whether a queued cascade may have changed this middle table. One from another shard may come at any time. */
  isAwaited(table: string): boolean {
    if (!this.relays(table)) return false;
    return (
      (this.isPending && (this.#awaited.get(table) ?? this.#inheritedId) > this.#doneId) ||
      this.dependsOnOtherShards(table)
    );
  }

  #isReferredToByKey(shape: KeyedShape): boolean {
    const isInKey = (name: string) => shape.key.includes(columnIndex(shape, name));
    return this.#deps.foreignKeys.from(shape.name).every(({ parentColumns }) => parentColumns.every(isInKey));
  }

  /** Goes through the queue, because older images of the dependents must be written first. */
  #reconcileBelowLater(table: string): void {
    this.#queueBelow(table, [blindRecord(table)]);
  }

  /** Queues what was found from this shard's rows of a table. */
  #queueBelow(table: string, records: readonly CascadeRecord[]): void {
    this.#queue(records);
    if (this.#isShardedMiddle(table)) this.#deps.otherShards.give(records);
  }

  #queue(records: readonly CascadeRecord[]): void {
    if (records.length === 0) return;
    const { store, foreignKeys, tables } = this.#deps;
    // Until it is copied, a row may still name an earlier parent on the target. If a cascade removes it first, neither
    // the search nor the copy finds it.
    const searched = new Set(records.flatMap(({ child, areKeys }) => (areKeys ? [] : child)));
    for (const child of searched) if (this.#records.isIncomplete(child)) tables.levelAgain(child, ['prune']);
    store.cascades.add(records);
    const id = store.cascadeIds()?.last ?? 0;
    for (const child of new Set(records.map((record) => record.child)))
      for (const table of [child, ...foreignKeys.descendants(child)]) this.#awaited.set(table, id);
    this.#isPending = true;
    this.queued.notify();
  }
}
