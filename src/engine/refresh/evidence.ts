import type { Change, Position, SchemaChange, TableEffect } from '../../model/change.ts';
import { isInsert } from '../../model/change.ts';
import { Fault } from '../../model/fault.ts';
import { type Key, keyId } from '../../model/key.ts';
import { columnIndex, type KeyedShape, pick, type TableShape } from '../../model/table.ts';
import type { Value } from '../../model/value.ts';
import type { ChangeLog } from '../../ports/change-log.ts';
import type { Runtime } from '../../ports/runtime.ts';
import { DeletionStore } from '../../state/cutover-store.ts';
import { isAdopted } from '../core/tables.ts';
import { Ancestry, type AncestryDeps } from './ancestry.ts';

const TIMEOUT_MS = 5000;

/** Waits for logged commits to become readable. One can be logged first, as while it waits for a semi-sync replica. */
export class Visibility {
  readonly #log: Pick<ChangeLog, 'visible' | 'covers'>;
  readonly #runtime: Runtime;
  readonly #newest: () => Position | null;
  /** The last visible position. While the stream is behind, it saves asking again for each read. */
  #seen: Position | null = null;
  /** Gives a position that covers all that earlier runs wrote. It is dropped once reads see that far. */
  #earlier: (() => Promise<Position>) | undefined;

  constructor(
    log: Pick<ChangeLog, 'visible' | 'covers'>,
    runtime: Runtime,
    newest: () => Position | null,
    earlier?: () => Promise<Position>,
  ) {
    this.#earlier = earlier;
    this.#log = log;
    this.#runtime = runtime;
    this.#newest = newest;
  }

  /** Returns once a read of the source sees every change that the target may have been given. */
  async wait(signal: AbortSignal): Promise<void> {
    const newest = this.#newest();
    if (newest === null) return;
    if (this.#earlier) await this.#waitFor(await this.#earlier(), signal);
    this.#earlier = undefined;
    await this.#waitFor(newest, signal);
  }

  /** An old tool reads the log by itself, so it may have written rows that the stream has not met, and no read shows. */
  async waitForOldTool(log: Pick<ChangeLog, 'head'>, signal: AbortSignal): Promise<void> {
    await this.#waitFor(await log.head(), signal);
  }

  async #waitFor(wanted: Position, signal: AbortSignal): Promise<void> {
    if (this.#seen !== null && this.#log.covers(this.#seen, wanted)) return;
    const deadlineMs = this.#runtime.nowMs() + TIMEOUT_MS;
    for (let pauseMs = 1; ; pauseMs = Math.min(pauseMs * 2, 100)) {
      const visible = await this.#log.visible();
      this.#seen = visible;
      if (this.#log.covers(visible, wanted)) return;
      if (this.#runtime.nowMs() > deadlineMs) {
        throw new Fault({
          kind: 'transient',
          code: 'commit_not_visible',
          message: 'The source has logged a commit that its reads do not show yet.',
          next: "Look at the source's semi-sync replicas.",
          recovery: 'retry',
        });
      }
      await this.#runtime.sleep(pauseMs, signal);
    }
  }
}

/** How long deletes are remembered. An old tool may be this far behind, or be restarted this long after `live`. */
const LONG_MS = 3 * 86_400_000;
/** A delete that the stream applies at once is needed only while it waits in a lane. */
const SHORT_MS = 3_600_000;
const EXPIRE_EVERY_MS = 600_000;
/** Stands for every key of a table. No key has this id. */
const EVERY_KEY = '\u0104';

/**
 * Remembers logged deletes, as evidence that a row may be removed. A row that only the target has may be history that
 * the source has purged, or a row whose delete has not been applied. Only the log tells them apart, so its deletes are
 * kept for each table that is adopted or has a second writer. Missing or expired evidence leads to a DLQ entry, and
 * never to a lost row.
 */
export class DeleteEvidence {
  readonly #deps: AncestryDeps;
  readonly #keys: DeletionStore;
  readonly #ancestry: Ancestry;

  constructor(deps: AncestryDeps) {
    this.#deps = deps;
    this.#keys = new DeletionStore(deps.store.database, deps.store.name);
    this.#ancestry = new Ancestry(deps, (table) => this.#remembers(table));
  }

  /** Called before the changes are written. `dropped` names the tables whose changes will not be written. */
  noteChanges(changes: readonly Change[], dropped: ReadonlySet<string>): void {
    const matters = new Map<TableShape, Change[] | null>();
    for (const change of changes) {
      if (isInsert(change)) continue;
      const { shape } = change;
      if (!matters.has(shape)) matters.set(shape, this.#remembers(shape.name) || this.passesOn(shape.name) ? [] : null);
      matters.get(shape)?.push(change);
    }
    for (const [shape, some] of matters) {
      if (!some) continue;
      if (this.#remembers(shape.name)) this.#noteKeys(shape, some, dropped.has(shape.name));
      this.#ancestry.noteChanges(shape, some);
    }
  }

  /** Called before the statement is applied to the target. */
  noteSchemaChange({ effects }: SchemaChange): void {
    for (const effect of effects) this.#noteEffect(effect);
  }

  /** Whether the target's table is a copy of the source's table of this name, and has no other source. */
  isTruncatedWith(table: string): boolean {
    const { ports, store } = this.#deps;
    const isOther = store.tables.get(table)?.movedTo !== null && isAdopted(this.#deps, table);
    return ports.source.members.length === 1 && !isOther;
  }

  /** Forgets a TRUNCATE once it has been applied, unless an old tool may still write rows from before it. */
  noteEmptied(table: string): void {
    const name = this.#nameOfKeys(table);
    if (!this.#hasSecondWriter(table) && this.#keys.has(name, EVERY_KEY)) this.#keys.forget(name, EVERY_KEY);
  }

  /** Whether the log shows a delete of this row, or a TRUNCATE. */
  wasDeleted(table: string, key: Key): boolean {
    const name = this.#nameOfKeys(table);
    return this.#keys.has(name, keyId(key)) || this.#keys.has(name, EVERY_KEY);
  }

  /** Whether the rows that a cascade removes from this table are evidence for a table below it. */
  passesOn(table: string): boolean {
    return this.#ancestry.passesOn(table);
  }

  /** Takes keys that the source lacks, and returns the ids of those whose removal the log explains. */
  async explained(shape: KeyedShape, keys: readonly Key[]): Promise<Set<string>> {
    const wasDeleted = (key: Key) => this.wasDeleted(shape.name, key);
    return new Set([
      ...keys.filter(wasDeleted).map(keyId),
      ...(await this.#ancestry.explained(shape, keys, wasDeleted)),
    ]);
  }

  async expire(signal: AbortSignal): Promise<never> {
    const { runtime } = this.#deps;
    for (;;) {
      for (const store of [this.#keys, this.#ancestry.deleted, this.#ancestry.successors])
        while (store.removeSomeBefore(runtime.nowMs() - LONG_MS)) await runtime.sleep(1, signal);
      await runtime.sleep(EXPIRE_EVERY_MS, signal);
    }
  }

  #noteKeys(shape: TableShape, changes: readonly Change[], isDropped: boolean): void {
    const { store, runtime } = this.#deps;
    const indexes = store.tables.get(shape.name)?.key?.map((name) => columnIndex(shape, name)) ?? [];
    const keys = changes
      .filter((change) => removesValues(change, indexes))
      .map(({ before }) => pick(before ?? [], indexes));
    const known = keys.filter((key): key is Value[] => key.length > 0 && !key.includes(undefined));
    if (known.length === 0) return;
    // Entries expire by age, so one that is needed only briefly is backdated.
    const ageMs = isDropped || this.#hasSecondWriter(shape.name) ? 0 : LONG_MS - SHORT_MS;
    const name = this.#nameOfKeys(shape.name);
    this.#keys.add(
      known.map((key) => [name, keyId(key)]),
      runtime.nowMs() - ageMs,
    );
  }

  #noteEffect(effect: TableEffect): void {
    const { store, runtime } = this.#deps;
    const { table } = effect;
    if (effect.action === 'truncate' && this.#remembers(table) && this.isTruncatedWith(table))
      this.#keys.add([[this.#nameOfKeys(table), EVERY_KEY]], runtime.nowMs());
    if (effect.action === 'create' || (effect.action === 'alter' && effect.addsForeignKey))
      this.#ancestry.forget(table);
    if (effect.action !== 'drop' && effect.action !== 'rename') return;
    const [from, to] = effect.action === 'rename' ? [effect.from, table] : [table, ''];
    for (const [name, { movedTo }] of store.tables)
      if ((movedTo ?? name) === from) store.updateTable(name, { movedTo: to === name ? null : to });
  }

  #remembers(table: string): boolean {
    return this.#deps.store.tables.has(table) && (this.#hasSecondWriter(table) || isAdopted(this.#deps, table));
  }

  #hasSecondWriter(table: string): boolean {
    const record = this.#deps.store.tables.get(table);
    if (!record?.stage) return false;
    if (record.stage !== 'live' || record.handover === 'open') return true;
    return record.handover === 'done' && this.#deps.runtime.nowMs() - record.stageSinceMs < LONG_MS;
  }

  /** The name includes the key's columns, because under another key the same values mean another row. */
  #nameOfKeys(table: string): string {
    return `${table} (${this.#deps.store.tables.get(table)?.key})`;
  }
}

/** Whether the change deletes the row or alters these columns. A cell that the after image lacks did not change. */
const removesValues = ({ before, after }: Change, indexes: readonly number[]): boolean =>
  after === null || indexes.some((at) => after[at] !== undefined && after[at] !== before?.[at]);
