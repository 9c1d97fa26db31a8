import type { Change, SchemaChange } from '../change/change-log.ts';
import { decodeText } from '../change/charset.ts';
import { type Key, keyId } from '../change/key.ts';
import type { Runtime } from '../change/runtime.ts';
import type { PipelineSettings } from '../change/settings.ts';
import {
  columnIndex,
  type ForeignKey,
  findColumn,
  type KeyedShape,
  narrowShape,
  pick,
  type TableShape,
} from '../change/table.ts';
import type { Row, Value } from '../change/value.ts';
import type { Ports } from '../replicate/ports.ts';
import { DeletionStore } from '../state/cutover-store.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import { Comparison } from '../verify/comparison.ts';
import { isAdopted } from './adoption.ts';
import type { ForeignKeys } from './foreign-keys.ts';

export interface EvidenceParts {
  readonly settings: PipelineSettings;
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly foreignKeys: ForeignKeys;
  readonly runtime: Runtime;
}

/** What became of a parent value. A `rekeyed` one removes only the dependents whose own key holds it. */
type Fate = 'deleted' | 'rekeyed';

type Cells = readonly (Value | undefined)[];

/** How far behind an old tool may be, and how long after `live` it may be started again and replay. */
const LONG_MS = 3 * 86_400_000;
/** A delete that the stream applies at once is needed only while it waits in a lane. */
const SHORT_MS = 3_600_000;
const EXPIRE_EVERY_MS = 600_000;
/** Stands for every key of a table. No key has this id. */
const EVERY_KEY = '\u0104';

/**
 * A row that only the target has may be history that the source has purged, or one whose delete has not been applied.
 * Only the log tells them apart, so its deletes are remembered for each table that is adopted or has a second writer.
 * Evidence that is missing or has expired costs a DLQ entry, and never a row.
 */
export class Evidence {
  readonly #parts: EvidenceParts;
  readonly #keys: DeletionStore;
  /** Shared by the shards, since a middle row that one of them removes explains rows on the others. */
  readonly #parents: DeletionStore;

  constructor(parts: EvidenceParts) {
    this.#parts = parts;
    this.#keys = new DeletionStore(parts.store.database, parts.store.name);
    this.#parents = new DeletionStore(parts.store.database, parts.settings.name);
  }

  /** Called before the changes are written. `dropped` names the tables whose changes will not be. */
  noteChanges(changes: readonly Change[], dropped: ReadonlySet<string>): void {
    const matters = new Map<TableShape, Change[] | null>();
    for (const change of changes) {
      if (change.before === null) continue;
      const { shape } = change;
      if (!matters.has(shape)) matters.set(shape, this.#remembers(shape.name) || this.passesOn(shape.name) ? [] : null);
      matters.get(shape)?.push(change);
    }
    for (const [shape, some] of matters) {
      if (!some) continue;
      if (this.#remembers(shape.name)) this.#noteKeys(shape, some, dropped.has(shape.name));
      const cascading = some.filter(({ skipsCascades }) => !skipsCascades);
      for (const key of this.#keysFrom(shape.name)) {
        const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
        const ended = Map.groupBy(
          cascading.filter((change) => ends(change, indexes)),
          ({ after }): Fate => (after ? 'rekeyed' : 'deleted'),
        );
        for (const [fate, same] of ended)
          this.#noteParents(
            key,
            fate,
            same.map(({ before }) => pick(before ?? [], indexes)),
          );
      }
    }
  }

  /** Of merged sources, a TRUNCATE says nothing about the history of the others. */
  noteSchemaChange({ effects }: SchemaChange): void {
    const { ports, runtime } = this.#parts;
    if (ports.source.members.length > 1) return;
    const emptied = effects.filter(({ action, table }) => action === 'truncate' && this.#remembers(table));
    if (emptied.length > 0)
      this.#keys.add(
        emptied.map(({ table }) => [this.#nameOfKeys(table), EVERY_KEY]),
        runtime.nowMs(),
      );
  }

  /** Whether the log shows the delete of this very row, or a TRUNCATE. */
  wasDeleted(table: string, key: Key): boolean {
    const name = this.#nameOfKeys(table);
    return this.#keys.has(name, keyId(key)) || this.#keys.has(name, EVERY_KEY);
  }

  /** Whether the rows that a cascade removes from this table are evidence for a table below it. */
  passesOn(table: string): boolean {
    return this.#keysFrom(table).length > 0;
  }

  /**
   * Takes keys that the source lacks, and gives the ids of those whose removal the log explains. A row that an
   * ancestor explains becomes evidence for its own dependents, as the log shows nothing of a cascade.
   */
  async explained(shape: KeyedShape, keys: readonly Key[]): Promise<Set<string>> {
    const { ports, store, foreignKeys } = this.#parts;
    const ids = new Set(keys.filter((key) => this.wasDeleted(shape.name, key)).map(keyId));
    const inbound = foreignKeys.into(shape.name).filter((key) => key.shardColumn === undefined);
    if (inbound.length === 0 || keys.length === 0) return ids;

    const outbound = this.#keysFrom(shape.name);
    const names = [
      ...inbound.flatMap(({ columns }) => columns),
      ...outbound.flatMap(({ parentColumns }) => parentColumns),
    ];
    const stored = store.tables.get(shape.name)?.columns ?? [];
    const comparison = new Comparison(
      narrowShape(
        shape,
        names.map((name) => columnIndex(shape, name)).filter((at) => at >= 0),
      ),
      stored,
    );
    const cells = (row: Row, columns: readonly string[]): Cells =>
      columns.map((name) => row[columnIndex(comparison.shape, name)]);
    const isInKey = (name: string) => shape.key.includes(columnIndex(shape, name));
    const byFate: Record<Fate, Row[]> = { deleted: [], rekeyed: [] };
    for (const [id, row] of await comparison.readTarget(ports.target.rows, keys)) {
      const met = (key: ForeignKey, fate: Fate) => {
        const parent = this.#idOf(key, cells(row, key.columns));
        return parent !== null && this.#parents.has(nameOfParents(key, fate), parent);
      };
      const isRekeyed = (key: ForeignKey) => key.columns.some(isInKey) && met(key, 'rekeyed');
      const fate = inbound.some((key) => met(key, 'deleted')) ? 'deleted' : inbound.some(isRekeyed) ? 'rekeyed' : null;
      if (fate === null) continue;
      ids.add(id);
      byFate[fate].push(row);
    }
    for (const key of outbound)
      for (const fate of ['deleted', 'rekeyed'] as const)
        this.#noteParents(
          key,
          fate,
          byFate[fate].map((row) => cells(row, key.parentColumns)),
        );
    return ids;
  }

  async expire(signal: AbortSignal): Promise<never> {
    const { runtime } = this.#parts;
    for (;;) {
      for (const store of [this.#keys, this.#parents])
        while (store.removeSomeBefore(runtime.nowMs() - LONG_MS)) await runtime.sleep(1, signal);
      await runtime.sleep(EXPIRE_EVERY_MS, signal);
    }
  }

  #noteKeys(shape: TableShape, changes: readonly Change[], isDropped: boolean): void {
    const { store, runtime } = this.#parts;
    const indexes = store.tables.get(shape.name)?.key?.map((name) => columnIndex(shape, name)) ?? [];
    const keys = changes.filter((change) => ends(change, indexes)).map(({ before }) => pick(before ?? [], indexes));
    const known = keys.filter((key): key is Value[] => key.length > 0 && !key.includes(undefined));
    if (known.length === 0) return;
    // Entries expire by their age, so one that is needed only briefly is entered as an old one.
    const ageMs = isDropped || this.#hasSecondWriter(shape.name) ? 0 : LONG_MS - SHORT_MS;
    const name = this.#nameOfKeys(shape.name);
    this.#keys.add(
      known.map((key) => [name, keyId(key)]),
      runtime.nowMs() - ageMs,
    );
  }

  #noteParents(key: ForeignKey, fate: Fate, tuples: readonly Cells[]): void {
    const acts = fate === 'deleted' ? key.actsOnDelete && !key.nullsOnDelete : key.actsOnUpdate;
    const ids = acts ? tuples.flatMap((tuple) => this.#idOf(key, tuple) ?? []) : [];
    if (ids.length > 0)
      this.#parents.add(
        ids.map((id) => [nameOfParents(key, fate), id]),
        this.#parts.runtime.nowMs(),
      );
  }

  /**
   * Null for values that refer to nothing. Where the source ignores letter case, so does the id. Other spellings that
   * its collation calls equal get other ids, so their rows are parked and not removed.
   */
  #idOf({ child, columns }: ForeignKey, tuple: Cells): string | null {
    if (!tuple.every((cell) => typeof cell === 'string')) return null;
    const schema = this.#parts.ports.source.catalog.tables.get(child);
    return keyId(
      tuple.map((cell, at) => {
        const column = schema && findColumn(schema, columns[at] ?? '');
        if (column?.kind !== 'text' || !column.collation?.endsWith('_ci')) return cell;
        return decodeText(cell, column.charset)?.toLowerCase() ?? cell;
      }),
    );
  }

  /** The foreign keys by which a cascade leaves this table for one that needs evidence. */
  #keysFrom(table: string): ForeignKey[] {
    const { foreignKeys } = this.#parts;
    const leadsToOne = ({ child }: ForeignKey) =>
      [child, ...foreignKeys.descendants(child)].some((name) => this.#remembers(name));
    return foreignKeys.from(table).filter((key) => key.shardColumn === undefined && leadsToOne(key));
  }

  #remembers(table: string): boolean {
    return this.#parts.store.tables.has(table) && (this.#hasSecondWriter(table) || isAdopted(this.#parts, table));
  }

  #hasSecondWriter(table: string): boolean {
    const record = this.#parts.store.tables.get(table);
    if (!record?.stage) return false;
    if (record.stage !== 'live' || record.handover === 'open') return true;
    return record.handover === 'done' && this.#parts.runtime.nowMs() - record.stageSinceMs < LONG_MS;
  }

  /** Under another key, the same values name another row. */
  #nameOfKeys(table: string): string {
    return `${table} (${this.#parts.store.tables.get(table)?.key})`;
  }
}

const nameOfParents = ({ child, columns, parent }: ForeignKey, fate: Fate): string =>
  `${child} (${columns}) to ${parent}, ${fate}`;

/** Whether the change ends its row's old values in these columns. A cell that the after image lacks did not change. */
const ends = ({ before, after }: Change, indexes: readonly number[]): boolean =>
  after === null || indexes.some((at) => after[at] !== undefined && after[at] !== before?.[at]);
