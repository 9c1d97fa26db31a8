import { z } from 'zod';
import { displayValue, parseValue } from '../../model/display.ts';
import { Fault } from '../../model/fault.ts';
import { distinctKeys, type Key, keyId, keysOf } from '../../model/key.ts';
import type { ForceSyncStatus } from '../../model/status/pipeline.ts';
import { findColumn, type KeyedShape, narrowShape, pick } from '../../model/table.ts';
import type { RowStore } from '../../ports/row-store.ts';
import { stampAt, type Write } from '../../ports/sink.ts';
import { OwnStampStore } from '../../state/cutover-store.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';
import { Comparison } from '../core/comparison.ts';
import type { Ports } from '../core/ports.ts';
import type { RunDeps } from '../core/run-deps.ts';
import type { RefreshKeys } from '../refresh/refresh-keys.ts';
import type { RefreshOutcome } from '../refresh/refresher.ts';
import { hasOldStamp } from './old-tool-watch.ts';

/** Key columns with their values, as a person or an application types them. */
export type TypedKey = Readonly<Record<string, string>>;

export function parseKey(shape: KeyedShape, typed: TypedKey): Key {
  const columns = pick(shape.columns, shape.key);
  const texts = new Map(Object.entries(typed).map(([name, text]) => [findColumn({ columns }, name), text]));
  const names = Object.keys(typed);
  if (names.length !== columns.length || !columns.every((column) => texts.has(column))) {
    throw new Fault({
      kind: 'fatal',
      code: 'key_invalid',
      message: `Table ${shape.name} is keyed by (${columns.map(({ name }) => name).join(', ')}), not by (${names.join(', ').slice(0, 200)}).`,
      next: 'Give a value for each key column, and for no other.',
    });
  }
  return columns.map((column) => parseValue(column, texts.get(column) ?? ''));
}

export function showKey(shape: KeyedShape, key: Key): Record<string, string | null> {
  const columns = pick(shape.columns, shape.key);
  return Object.fromEntries(columns.map((column, at) => [column.name, displayValue(column, key[at] ?? null)]));
}

interface StoredKey {
  readonly key: Key;
  readonly onSource: boolean;
}

/** For each typed key, the first interpretation that either side holds, or else the likeliest one. */
async function chooseReadings({ source, target }: Ports, shape: KeyedShape, typed: readonly Key[]): Promise<Key[]> {
  const readings = typed.map((key) => source.members[0]?.rows.readings?.(shape, key) ?? [key]);
  const ambiguous = readings.filter(({ length }) => length > 1).flat();
  const sides = ambiguous.length > 0 ? [source.rows, target.rows] : [];
  const held = await Promise.all(sides.map((side) => side.read(narrowShape(shape, []), ambiguous)));
  const ids = new Set(held.flat().map(keyId));
  return readings.map((keys) => keys.find((key) => ids.has(keyId(key))) ?? (keys[0] as Key));
}

/** Finds each key's stored form, which a collation may match to a different typed form. The source's form wins. */
async function storedKeys(ports: Ports, shape: KeyedShape, given: readonly Key[]): Promise<StoredKey[]> {
  const keys = await chooseReadings(ports, shape, given);
  const heldBy = async (side: Pick<RowStore, 'read'>, some: readonly Key[]) =>
    new Set((await side.read(narrowShape(shape, []), distinctKeys(some))).map(keyId));
  const exact = await heldBy(ports.source.rows, keys);
  const stored = keys.map((key): StoredKey => ({ key, onSource: exact.has(keyId(key)) }));
  const columns = pick(shape.columns, shape.key);
  if (!columns.some(({ kind }) => kind === 'text')) return stored;

  const sources = ports.source.members.filter(({ catalog }) => catalog.tables.has(shape.name)).map(({ rows }) => rows);
  const equalKey = async (side: RowStore, tuples: readonly Key[]) =>
    (await side.keysAfter(shape, null, 1, { columns, tuples }))[0];
  const unknown = new Map(keys.entries().filter(([, key]) => !exact.has(keyId(key))));
  for (const side of [...sources, ports.target.rows]) {
    // Most keys that no source has are those of deleted rows, which need no search each.
    if (side === ports.target.rows && unknown.size > 1) {
      const held = await heldBy(side, [...unknown.values()]);
      for (const [at, key] of unknown) if (held.has(keyId(key))) unknown.delete(at);
    }
    if (unknown.size === 0 || (unknown.size > 1 && !(await equalKey(side, [...unknown.values()])))) continue;
    for (const [at, typed] of unknown) {
      const key = await equalKey(side, [typed]);
      if (!key) continue;
      stored[at] = { key, onSource: side !== ports.target.rows };
      unknown.delete(at);
    }
  }
  return stored;
}

const record = z.object({
  /** An operator's choice; null follows the config. */
  on: z.boolean().nullable().default(null),
  calls: z.number().default(0),
  alreadyDelivered: z.number().default(0),
});

/** Every shard stores the toggle. Only the first shard stores the counts. */
export const forceSyncRecord = (store: PipelineStore) => store.document('force sync', record);

export function forceSyncStatus({ settings, store }: Pick<RunDeps, 'settings' | 'store'>): ForceSyncStatus {
  const { on, calls, alreadyDelivered } = forceSyncRecord(store).value;
  return { on: on ?? settings.forceSync, in_file: settings.forceSync, calls, already_delivered: alreadyDelivered };
}

export function countSynced(store: PipelineStore, rows: number, delivered: number): void {
  const counts = forceSyncRecord(store);
  const { calls, alreadyDelivered } = counts.value;
  store.database.unsynced(() => counts.update({ calls: calls + rows, alreadyDelivered: alreadyDelivered + delivered }));
}

export interface SyncDeps extends Pick<RunDeps, 'settings' | 'ports' | 'store' | 'tables' | 'router'> {
  readonly refreshKeys: RefreshKeys;
}

/** What became of one key on one shard. */
export interface ShardRow extends StoredKey {
  readonly shownKey: Readonly<Record<string, string | null>>;
  /** A fault means that it is parked. */
  readonly outcome: 'written' | 'deleted' | Fault;
  /** The shard's row was already correct. */
  readonly delivered: boolean;
  /** No other shard should hold the row. */
  readonly owned: boolean;
}

const STAGE_CHANGED = new Fault({
  kind: 'transient',
  code: 'table_changed',
  message: 'The table changed its stage or its key while the rows were being written.',
  next: 'Try again.',
});

/**
 * Makes one shard's rows equal to the source's, and marks them so that the stream never writes an older state.
 * `answer` is given each row, with the index of its key, as soon as its own lane has committed it.
 */
export async function syncShard(
  deps: SyncDeps,
  shape: KeyedShape,
  typed: readonly Key[],
  answer: (at: number, row: ShardRow) => void,
  signal: AbortSignal,
): Promise<void> {
  const { ports, store, router, refreshKeys } = deps;
  const stored = await storedKeys(ports, shape, typed);
  const oldToolUs = await stampTimeUs(deps, shape.name);
  const comparison = new Comparison(shape, store.tables.get(shape.name)?.columns ?? []);
  const delivered = new Map<string, boolean>();
  const review = async (writes: readonly Write[]) => {
    const fresh = writes.filter(({ key }) => !delivered.has(keyId(key)));
    const held = await comparison.readTarget(ports.target.rows, keysOf(fresh));
    for (const { key, row } of fresh) delivered.set(keyId(key), comparison.agrees(row, held.get(keyId(key))));
    return oldToolUs === null ? writes : writes.map((write) => ({ ...write, row: write.row, oldToolUs }));
  };

  const isRouted = router.ruleFor(shape.name) !== null;
  const homes = await homesByKey(deps, shape, keysOf(stored));
  const onSome = (outcomes: ReadonlyMap<string, RefreshOutcome>) => {
    for (const [at, { key, onSource }] of stored.entries()) {
      const outcome = outcomes.get(keyId(key));
      if (outcome === undefined) continue;
      if (outcome === 'skipped') throw STAGE_CHANGED;
      const owned = isRouted && (outcome !== 'deleted' || homes[at] === true);
      const shownKey = showKey(shape, key);
      answer(at, { key, onSource, shownKey, outcome, owned, delivered: delivered.get(keyId(key)) ?? false });
    }
  };
  await refreshKeys(shape, keysOf(stored), { reason: 'forced', mark: true, review, onSome }, signal);
}

/** The time is taken before the read, so that it is after every change in the row and before every later one. */
async function stampTimeUs({ settings, ports, store, tables }: SyncDeps, table: string): Promise<number | null> {
  if (!ports.oldTool || tables.stageOf(table) !== 'shadow' || !hasOldStamp(settings, ports, table)) return null;
  const timeUs = await ports.oldTool.sourceTimeUs();
  new OwnStampStore(store.database, store.name).add(table, stampAt(timeUs, settings.oldTool));
  return timeUs;
}

/** Whether each key belongs to this shard, where the key alone decides that. Even a deleted row then has an owner. */
async function homesByKey({ ports, router }: SyncDeps, shape: KeyedShape, keys: readonly Key[]) {
  const rule = router.ruleFor(shape.name);
  if (!rule || rule.parent || !shape.routing.every((index) => shape.key.includes(index))) return [];
  const rows = keys.map((key) => shape.columns.map((_, index) => key[shape.key.indexOf(index)] ?? null));
  return router.belongHere(ports.source.rows, shape, rows);
}
