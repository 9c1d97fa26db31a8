import { type Key, keyOf } from '../../model/key.ts';
import { PackedRows, type Packing } from '../../model/packed-rows.ts';
import type { CopyProgress } from '../../model/status/pipeline.ts';
import type { Column, KeyedShape } from '../../model/table.ts';
import type { Runtime } from '../../ports/runtime.ts';
import type { Snapshot } from '../../ports/snapshot-source.ts';
import { abortable, together } from '../../runtime/waiting.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';
import type { SourceMember } from '../core/ports.ts';
import type { PostponedIndexes } from '../core/postponed-indexes.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { BulkLoad, type BulkLoadParts, type Reader } from './bulk-load.ts';
import type { SchemaChanges } from './schema-changes.ts';

/** The state stores a layout beside a copy's cursor. Adding a field here would restart the copies that are in progress. */
const LAYOUT_FIELDS =
  'name kind charset maxBytes scale padded labels type collation nullable generated optional defaultText'.split(' ');

/** A saved cursor is valid only while this text stays the same. */
function layoutOf({ key, columns }: KeyedShape): string {
  const stored = (column: Column) => Object.entries(column).filter(([field]) => LAYOUT_FIELDS.includes(field));
  return JSON.stringify([key, columns.map((column) => Object.fromEntries(stored(column)))]);
}

/** Measures one attempt at the snapshot, and estimates the time left. */
class CopyMeter {
  readonly #store: PipelineStore;
  readonly #runtime: Runtime;
  readonly #estimates: ReadonlyMap<string, number>;
  readonly #copied = new Map<string, number>();
  readonly #startMs: number;
  #rowsThisAttempt = 0;

  constructor(store: PipelineStore, runtime: Runtime, estimates: ReadonlyMap<string, number>) {
    this.#store = store;
    this.#runtime = runtime;
    this.#estimates = estimates;
    this.#startMs = runtime.nowMs();
  }

  count(table: string, tableRows: number, addedRows: number): void {
    this.#copied.set(table, tableRows);
    this.#rowsThisAttempt += addedRows;
  }

  estimateOf(table: string): number {
    return this.#estimates.get(table) ?? 0;
  }

  /** A table that waits for its indexes is not done, and nothing says how long those will take. */
  read(indexes: PostponedIndexes): CopyProgress {
    const progress = { tables_done: 0, tables_total: 0, rows_done: 0, rows_total: 0 };
    for (const [table, { claimed, copy }] of this.#store.tables) {
      if (!claimed) continue;
      const estimate = this.estimateOf(table);
      const done = this.#copied.get(table) ?? copy?.rows ?? estimate;
      progress.tables_total++;
      if (!copy && !indexes.isWaiting(table)) progress.tables_done++;
      progress.rows_done += done;
      progress.rows_total += copy ? Math.max(done, estimate) : done;
    }
    const msPerRow = (this.#runtime.nowMs() - this.#startMs) / this.#rowsThisAttempt;
    const rowsLeft = progress.rows_total - progress.rows_done;
    return { ...progress, eta_ms: this.#rowsThisAttempt > 0 && rowsLeft > 0 ? Math.round(rowsLeft * msPerRow) : null };
  }
}

interface SnapshotterParts
  extends BulkLoadParts,
    Pick<RunDeps, 'discovery' | 'progress' | 'checkpoints' | 'retries' | 'shard'> {
  readonly schemaChanges: SchemaChanges;
}

/** What the readers of one attempt at the copy share. */
interface Attempt {
  readonly snapshot: Snapshot;
  readonly exact: boolean;
  readonly tablesInSnapshot: ReadonlySet<string>;
  /** The tables that have been read to their end, but are not yet saved as copied. Each has a promise of its writes. */
  readonly unsaved: Map<string, Promise<unknown>>;
  readonly recovered: () => void;
}

const READERS = 4;
const SAVE_EVERY_MS = 250;

const everyTable = () => true;

/**
 * Makes the first copy. Its rows go through the lanes like any change. An interrupted copy resumes from each table's
 * last saved key, under a newer snapshot. The stream starts from the first attempt's position, so it applies whatever
 * changed in between.
 */
export class Snapshotter {
  readonly #parts: SnapshotterParts;
  #meter: CopyMeter | null = null;

  constructor(parts: SnapshotterParts) {
    this.#parts = parts;
  }

  get progress(): CopyProgress | null {
    return this.#meter?.read(this.#parts.discovery.indexes) ?? null;
  }

  /** Ends with the first checkpoint saved. */
  async run(recovered: () => void, signal: AbortSignal): Promise<void> {
    const { settings, ports, store, discovery, lanes, checkpoints, progress, retries, runtime } = this.#parts;
    const copies =
      checkpoints.holdsLease && !ports.logOnly && (store.record.resyncing || settings.snapshot.mode === 'initial');
    // Rows of an earlier attempt are older than this one's, and must not be written after them.
    if (ports.target.sink.insertBytes) await lanes.pastPresentWork(signal);
    await lanes.empty(signal);
    if (copies) {
      await this.#copy(recovered, signal);
    } else {
      this.#begin(await ports.source.snapshots.start(settings.snapshot.lockTimeoutMs, signal));
      await discovery.run(everyTable);
    }
    // The snapshot has ended, so neither a long build nor its retries hold a lock or a read view on the source.
    if (checkpoints.holdsLease) await retries.run(signal, () => abortable(discovery.indexes.build(), signal));
    await checkpoints.saveAfterWrites(() => {
      store.update({ checkpoint: store.record.snapshotPosition, snapshotPosition: null, resyncing: false });
      // These tables were moved to a stage that writes after the copy had begun.
      for (const [table] of [...store.tables].filter(([, { copy }]) => copy)) {
        this.#parts.tables.backfill(table, ['copy']);
        store.updateTable(table, { copy: null });
      }
    });
    progress.startAt({ position: store.record.checkpoint as string, version: store.record.version });
    if (copies) runtime.log.info({ rows: this.progress?.rows_done }, 'The snapshot is done');
    this.#meter = null;
  }

  #begin({ position, timeUs }: { position: string; timeUs: number }): void {
    const { store, progress } = this.#parts;
    if (store.record.snapshotPosition === null)
      store.update({ snapshotPosition: position, version: Math.max(store.record.version, timeUs) });
    progress.newest = position;
  }

  async #copy(recovered: () => void, signal: AbortSignal): Promise<void> {
    const { settings, ports, store, discovery, lanes, runtime } = this.#parts;
    const { catalog, snapshots } = ports.source;
    // An attempt that ended while it was creating tables has not claimed them all.
    const left = (table: string) => !store.tables.get(table)?.claimed || store.tables.get(table)?.copy !== null;
    const wanted = [...(await catalog.describe()).keys()].filter(
      (table) => discovery.selection.rulesFor(table) && left(table),
    );
    this.#meter = new CopyMeter(store, runtime, await catalog.estimateRows());
    const readers = Math.max(1, Math.min(READERS, wanted.length));
    await using snapshot = await snapshots.open({ ...settings.snapshot, tables: wanted, readers }, signal);
    const exact = snapshot.exact && store.record.snapshotPosition === null;
    this.#begin(snapshot);
    // Run discovery only now, so that no schema change can fall between a table's definition and the stream's start.
    await discovery.run(everyTable);
    if (store.record.resyncing) {
      // An interrupted copy's indexes are those of the old definition.
      await abortable(discovery.indexes.build(), signal);
      await discovery.after(() => this.#redefineUncopied(), everyTable);
    }
    runtime.log.info({ tables: wanted.length, locking: settings.snapshot.locking }, 'Copying tables');
    const queue = [...store.tables].filter(([, { copy }]) => copy).map(([table]) => table);
    const attempt: Attempt = { snapshot, exact, tablesInSnapshot: new Set(wanted), unsaved: new Map(), recovered };
    let busyCount = readers;
    const read = (number: number) => async (own: AbortSignal) => {
      const reader = { number, busyCount: () => Math.max(1, busyCount) };
      let savedMs = runtime.nowMs();
      for (let table = queue.shift(); table !== undefined; table = queue.shift()) {
        // Small tables share their transactions, and the saving of their progress.
        lanes.isBehind = queue.length > READERS;
        await this.#copyTable(attempt, table, reader, own);
        if (queue.length > 0 && runtime.nowMs() - savedMs < SAVE_EVERY_MS) continue;
        await this.#saveCopied(attempt, own);
        savedMs = runtime.nowMs();
      }
      busyCount--;
    };
    await together(
      signal,
      Array.from({ length: readers }, (_, reader) => read(reader)),
    );
  }

  /** A resync follows a gap in the log, which may have had schema changes in it. */
  async #redefineUncopied(): Promise<void> {
    const { store, schemaChanges } = this.#parts;
    for (const [table, { copy }] of store.tables) if (copy?.after === null) await schemaChanges.redefine(table);
  }

  async #copyTable(attempt: Attempt, table: string, reader: Reader, signal: AbortSignal): Promise<void> {
    const { settings, store, tables, ports, router, checkpoints, discovery, shard, runtime } = this.#parts;
    const shape = attempt.tablesInSnapshot.has(table) ? tables.current(table) : null;
    if (!shape) {
      tables.backfill(table, ['copy']);
      store.updateTable(table, { copy: null });
      return;
    }
    const layout = layoutOf(shape);
    const saved = store.tables.get(table)?.copy;
    let copy = saved?.layout === layout ? saved : { member: 0, after: null, layout, rows: 0 };
    // Before `live`, and wherever the config states a stage, another tool or an application may use the table.
    if (copy.after === null && settings.stage === null && !ports.isShared && tables.stageOf(table) === 'live')
      await discovery.indexes.postpone(
        table,
        (this.#meter?.estimateOf(table) ?? 0) / (router.ruleFor(table) ? shard.count : 1),
      );
    const load = new BulkLoad(this.#parts, shape, reader, signal);
    let written = copy;
    let landed: Promise<unknown> = Promise.resolve();
    let savedMs = runtime.nowMs();
    for await (const { member, rows } of scanMembers(
      attempt.snapshot,
      shape,
      copy,
      ports.source.members,
      load.packing,
    )) {
      const [last, added] = rows instanceof PackedRows ? [rows.last(), rows.count] : [rows.at(-1), rows.length];
      const reached = { member, after: last ? keyOf(shape, last) : null, layout, rows: copy.rows + added };
      copy = reached;
      const submit = await load.route(rows);
      landed = Promise.all([landed, submit()]).then(() => {
        written = reached;
        this.#meter?.count(table, reached.rows, added);
      });
      // A failure is thrown by `#saveCopied`, unless the attempt has ended by then.
      landed.catch(() => {});
      if (runtime.nowMs() - savedMs >= SAVE_EVERY_MS) {
        const cursor = written;
        await checkpoints.saveAfterWrites(() => store.updateTable(table, { copy: cursor }));
        await this.#saveCopied(attempt, signal);
        savedMs = runtime.nowMs();
      }
      await load.room();
    }
    load.flush();
    attempt.unsaved.set(table, landed);
  }

  async #saveCopied({ unsaved, exact, recovered }: Attempt, signal: AbortSignal): Promise<void> {
    const { store, ports, checkpoints } = this.#parts;
    const copied = new Map(unsaved);
    if (copied.size === 0) return;
    unsaved.clear();
    for (const landed of copied.values()) await abortable(landed, signal);
    const head = await ports.source.log.head();
    await checkpoints.saveAfterWrites(() => {
      for (const table of copied.keys())
        store.updateTable(table, { copy: null, copiedAt: head, incomplete: false, incompleteTo: exact ? null : head });
    });
    recovered();
  }
}

async function* scanMembers(
  snapshot: Snapshot,
  shape: KeyedShape,
  from: { member: number; after: Key | null },
  members: readonly SourceMember[],
  packing: Packing | null,
) {
  for (const [member, { catalog }] of members.entries()) {
    if (member < from.member || !catalog.tables.has(shape.name)) continue;
    const after = member === from.member ? from.after : null;
    const packed = packing && snapshot.scanPacked?.(shape, after, packing);
    for await (const rows of packed ?? snapshot.scan(shape, after, member)) yield { member, rows };
  }
}
