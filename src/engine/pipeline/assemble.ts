import type { LogBatch } from '../../model/change.ts';
import type { Key } from '../../model/key.ts';
import { selectTables } from '../../model/settings.ts';
import type { KeyedShape } from '../../model/table.ts';
import { Retries } from '../../runtime/retries.ts';
import { ReadWriteLock } from '../../runtime/waiting.ts';
import { OtherShards } from '../../state/other-shards.ts';
import { RevisitStore } from '../../state/revisit-store.ts';
import { Checkpoints } from '../core/checkpoints.ts';
import { ForeignKeys } from '../core/foreign-keys.ts';
import { guardedPorts } from '../core/ignored-reads.ts';
import { Lanes } from '../core/lanes.ts';
import { ParkedPayloads } from '../core/parked-payloads.ts';
import { Parking } from '../core/parking.ts';
import { Progress } from '../core/progress.ts';
import { Router } from '../core/router.ts';
import type { Flow, RunInputs } from '../core/run-inputs.ts';
import { SchemaDiscovery } from '../core/schema-discovery.ts';
import { backfillStrategy } from '../core/table-strategy.ts';
import { Tables } from '../core/tables.ts';
import { Timings } from '../core/timings.ts';
import { Watches } from '../core/watches.ts';
import { StageReconciler } from '../cutover/stage-reconciler.ts';
import { SyncQueue } from '../cutover/sync-queue.ts';
import { assembleLogOnly, logOnlyStrategy } from '../log-only/assemble.ts';
import { PayloadRefresher } from '../log-only/payload-refresher.ts';
import { runBackfills } from '../refresh/backfill.ts';
import { CascadeWorker } from '../refresh/cascade-worker.ts';
import { Cascades } from '../refresh/cascades.ts';
import { DeferredRows } from '../refresh/deferred-rows.ts';
import { DeleteEvidence, Visibility } from '../refresh/evidence.ts';
import { Marks } from '../refresh/marks.ts';
import { Reconciler } from '../refresh/reconciler.ts';
import { refreshInLanes } from '../refresh/refresh-keys.ts';
import { Refresher } from '../refresh/refresher.ts';
import { Repairer } from '../repair/repairer.ts';
import type { Peer } from '../repair/row-repairer.ts';
import { applyBatch } from '../replicate/applier.ts';
import { CellWrites } from '../replicate/cell-writes.ts';
import { SchemaChanges } from '../replicate/schema-changes.ts';
import { Snapshotter } from '../replicate/snapshotter.ts';
import { Stream } from '../replicate/stream.ts';
import { DelayedCheck } from '../verify/delayed-check.ts';
import { Rechecker } from '../verify/rechecker.ts';
import { Sweeper } from '../verify/sweeper.ts';
import type { Refreshing, ShardPorts } from './pipeline-source.ts';

export interface PipelineInputs extends RunInputs {
  readonly ports: ShardPorts;
  /** The other shards. Without them, a misplaced row stays where it is. */
  readonly peers?: () => readonly Peer[];
}

export type Parts = ReturnType<typeof assemble>;

/** Builds the parts of one run of one shard. Each part declares the few others that it uses. */
export function assemble(given: PipelineInputs) {
  const inputs = { ...given, ports: { ...given.ports, ...guardedPorts(given.ports, given.settings) } };
  const { settings, shard, store, dlq, runtime } = inputs;
  const parking = new Parking(dlq, settings, shard.index, runtime);
  const payloads = inputs.ports.logOnly ? new ParkedPayloads(store, parking, inputs.ports.logOnly.settled) : null;
  const { check } = inputs.ports;
  const ports = payloads ? { ...inputs.ports, check: { ...check, source: payloads.over(check.target) } } : inputs.ports;
  const changeLog = ports.source.log;
  const selection = selectTables(settings);
  const timings = new Timings(runtime);
  const progress = new Progress(changeLog, runtime);
  const lanes = new Lanes(settings.lanes, ports.target.sink, runtime, timings);
  const tables = new Tables(store, ports.source.catalog, settings);
  // An earlier run may have written beyond its checkpoint, as far as the end of the log. A consumer group's log already
  // waits for the whole of the source's log whenever it is asked what is visible.
  const writtenEarlier = ports.group ? undefined : () => changeLog.head();
  const base = {
    ...inputs,
    ports,
    payloads,
    changeLog,
    selection,
    timings,
    progress,
    lanes,
    tables,
    log: runtime.log,
    lock: new ReadWriteLock(),
    foreignKeys: new ForeignKeys(),
    marks: new Marks(store),
    otherShards: new OtherShards(store.database, settings.name, shard),
    watches: new Watches(tables),
    router: new Router(shard, selection, ports.source.catalog, ports.source.members.length > 1),
    parking,
    visibility: new Visibility(changeLog, runtime, () => progress.newest, writtenEarlier),
    checkpoints: new Checkpoints({ sink: ports.target.sink, store, progress, lanes, runtime }),
  };

  const strategy = payloads ? logOnlyStrategy(store, payloads) : backfillStrategy(base);
  const discovery = new SchemaDiscovery({ ...base, strategy });
  const cascades = new Cascades({ ...base, target: ports.target.rows });
  const evidence = new DeleteEvidence(base);
  const reconciler = new Reconciler({ ...base, evidence, cascades });
  const refresherWith = (marks: Pick<Marks, 'around'>): Refreshing =>
    new Refresher({
      ...base,
      marks,
      cascades,
      source: ports.source.rows,
      versionOf: (shape: KeyedShape, key: Key) =>
        Math.max(lanes.versionOf(shape, key), progress.applied?.version ?? store.record.version),
      reconciler,
      // Two sources can have the same unique value for a moment. No change to this row shows the end, so revisit it.
      onClash(table, keys) {
        const rows = ports.source.members.length > 1 ? keys.map((key) => ({ table, key })) : [];
        if (rows.length > 0) new RevisitStore(store.database, store.name).add(rows, runtime.nowMs(), 'keep');
      },
    });
  const standalone = {
    ...base,
    discovery,
    cascades,
    evidence,
    reconciler,
    retries: new Retries(runtime, () => discovery.run()),
    loneRefresher: payloads ? new PayloadRefresher({ ...base, payloads, reconciler }) : refresherWith(base.marks),
  };
  const groupMember = ports.group?.join({ ...standalone, refresherWith }) ?? null;
  const refresher = groupMember?.refresher ?? standalone.loneRefresher;
  const refreshing = { ...standalone, groupMember, refresher, refreshKeys: refreshInLanes(lanes, refresher) };
  const core = {
    ...refreshing,
    schemaChanges: new SchemaChanges(refreshing),
    cascadeWorker: new CascadeWorker(refreshing),
    deferredRows: new DeferredRows(refreshing),
    cellWrites: new CellWrites(refreshing),
    syncQueue: new SyncQueue(refreshing),
  };

  const checking = { ...core, rechecker: new Rechecker(core) };
  const repairer = new Repairer(checking);
  const delayedCheck = new DelayedCheck({ ...checking, requestSweep: (): void => sweeper.request(null) });
  const sweeper = new Sweeper({
    ...checking,
    repairer,
    wasDeleted: (table: string, key: Key): boolean => evidence.wasDeleted(table, key),
  });
  const stageReconciler = new StageReconciler({ ...checking, sweeper });
  const onBatch = (batch: LogBatch) => {
    if (batch.changes.length > 0) timings.note('capture', batch.ageMs);
    stageReconciler.noteChanges(batch.changes);
    delayedCheck.noteFresh(batch);
  };
  const withSource = (): Flow => {
    const stream = new Stream({ ...core, onBatch });
    const backfill = async (signal: AbortSignal) => {
      // A topic's backlog may predate statements that it does not show, and must not be written over the backfill.
      await groupMember?.caughtUp(signal);
      return runBackfills(core, signal);
    };
    return {
      apply: (writer, batch, signal) => applyBatch(core, writer, batch, signal),
      async prepare(signal) {
        await core.retries.run(signal, () => core.schemaChanges.mirrorDatabase());
        await core.retries.run(signal, () => core.cellWrites.prepare());
      },
      tasks: [
        (signal) => stream.run(signal),
        backfill,
        (signal) => core.cascadeWorker.run(signal),
        (signal) => core.deferredRows.run(signal),
      ],
      sideTasks: { 'The sweep': (signal) => sweeper.run(signal), Cutover: (signal) => stageReconciler.run(signal) },
      settle: async () => {},
      notices: () => [],
    };
  };
  const flow = payloads && ports.logOnly ? assembleLogOnly({ ...core, payloads }, ports.logOnly) : withSource();
  return { ...checking, repairer, delayedCheck, sweeper, stageReconciler, snapshotter: new Snapshotter(core), flow };
}
