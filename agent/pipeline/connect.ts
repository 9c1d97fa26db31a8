import { hostname } from 'node:os';
import { join } from 'node:path';
import type { Catalog } from '../../src/change/catalog.ts';
import type { Runtime } from '../../src/change/runtime.ts';
import type { PipelineSettings, Shard } from '../../src/change/settings.ts';
import { describeAddress, type MysqlAddress } from '../../src/mysql/address.ts';
import { MysqlDigests } from '../../src/mysql/mysql-digests.ts';
import { MysqlRowStore } from '../../src/mysql/mysql-row-store.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { serverProbe } from '../../src/mysql/probe.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { MysqlSchemaEditor } from '../../src/mysql/schema/mysql-schema-editor.ts';
import { Lease } from '../../src/mysql/sink/lease.ts';
import { MysqlSink } from '../../src/mysql/sink/mysql-sink.ts';
import { mysqlOldToolStamps } from '../../src/mysql/sink/old-tool-stamps.ts';
import { MysqlSnapshotSource } from '../../src/mysql/snapshot/mysql-snapshot-source.ts';
import { mergeCatalogs } from '../../src/replicate/merge/merged-catalog.ts';
import { mergeLogs } from '../../src/replicate/merge/merged-log.ts';
import { mergeRows, mergeSnapshots } from '../../src/replicate/merge/merged-rows.ts';
import type { Ports } from '../../src/replicate/ports.ts';
import { Renames } from '../../src/replicate/renames.ts';
import type { PipelineStore } from '../../src/state/pipeline-store.ts';
import type { State } from '../../src/state/state.ts';
import { Breaker, type Breakers } from '../../src/verify/breaker.ts';
import { guarded } from '../../src/verify/guarded.ts';
import type { PipelineConfig } from '../config/config.ts';
import { LogReaders, READERS, type ReaderRole } from './log-readers.ts';

/** What one shard connects to. It outlives a run. */
export interface Wiring {
  readonly settings: PipelineSettings;
  readonly shard: Shard;
  readonly sources: readonly MysqlAddress[];
  readonly target: MysqlAddress;
  readonly replica: MysqlAddress | null;
  readonly breakers: Breakers;
  readonly readers: LogReaders;
  readonly serverId: number | null;
}

/** Beside one for each lane: the survey, the backfill and the cascades. */
const SPARE_CONNECTIONS = 3;
const CHECK_CONNECTIONS = 4;
/** Far above the ids that people give their servers. */
const FIRST_SERVER_ID = 2 ** 31;

/** With a `life`, the shards share their readers of the log until it ends. */
export function wire(
  config: PipelineConfig,
  outages: Partial<Record<'source' | 'target', Outage>>,
  runtime: Runtime,
  life: AbortSignal | null = null,
): Wiring[] {
  const sources = config.sources.map((address) => ({ ...address, outage: outages.source }));
  const sourceBreakers = sources.map((address) => new Breaker('source', describeAddress(address), runtime));
  const readers = new LogReaders(sources, runtime, life);
  return config.targets.map((address, index) => {
    const replica = config.replicas[index] ?? null;
    return {
      settings: config.settings,
      shard: { index, count: config.targets.length },
      sources,
      target: { ...address, outage: outages.target },
      replica,
      breakers: {
        sources: sourceBreakers,
        target: new Breaker('target', describeAddress(address), runtime),
        replica: replica && new Breaker('replica', describeAddress(replica), runtime),
      },
      readers,
      serverId: config.serverId === null ? null : config.serverId + index * READERS,
    };
  });
}

/** Has every breaker probe its database until the signal aborts. */
export function watchBreakers(wirings: readonly Wiring[], signal: AbortSignal): void {
  const addresses = new Map<Breaker, MysqlAddress>();
  for (const { breakers, sources, target, replica } of wirings) {
    for (const [index, breaker] of breakers.sources.entries()) addresses.set(breaker, sources[index] as MysqlAddress);
    addresses.set(breakers.target, target);
    if (breakers.replica && replica) addresses.set(breakers.replica, replica);
  }
  for (const [breaker, address] of addresses) breaker.watch(serverProbe(address, signal), signal).catch(() => {});
}

/** The adapters for one run of one shard. They connect on demand, and close when the signal aborts. */
export function connect(
  wiring: Wiring,
  state: State,
  store: PipelineStore,
  runtime: Runtime,
  signal: AbortSignal,
): Ports {
  const { settings, breakers, replica } = wiring;
  const { lanes, stamp, oldTool } = settings;
  const serverId = wiring.serverId ?? storedServerId(store, runtime);
  const pools = (address: MysqlAddress, breaker: Breaker) => ({
    pool: new Pool(address, lanes + SPARE_CONNECTIONS, signal),
    checkPool: checkPoolFor(address, breaker, signal),
  });

  const targetPools = pools(wiring.target, breakers.target);
  const members = wiring.sources.map((address, index) => {
    const breaker = breakers.sources[index] as Breaker;
    const { pool, checkPool } = pools(address, breaker);
    const catalog: Catalog = new MysqlCatalog(pool);
    const request = { member: index, shard: wiring.shard, serverId, spoolDir: join(state.folder, 'spool') };
    const reader = (role: ReaderRole, through: Pool) => wiring.readers.open({ ...request, role, pool: through });
    const stream = reader('stream', pool);
    return {
      name: describeAddress(address),
      log: stream,
      pool,
      catalog,
      rows: new MysqlRowStore(pool, catalog, 'source'),
      snapshots: new MysqlSnapshotSource(pool, catalog, targetPools.pool),
      logs: { stream, delayed: reader('delayed', checkPool), spare: reader('spare', checkPool) },
      checkRows: guarded(new MysqlRowStore(checkPool, catalog, 'source'), breaker, signal),
      digests: guarded(new MysqlDigests(checkPool, catalog), breaker, signal),
    };
  });
  const log = (role: ReaderRole) =>
    mergeLogs(
      members.map(({ name, logs }) => ({ name, log: logs[role] })),
      role === 'delayed' ? 'oldest_first' : 'in_turn',
      runtime,
    );
  const sourceCatalog = mergeCatalogs(members.map(({ catalog }) => catalog));

  const { pool, checkPool } = targetPools;
  const catalog = new MysqlCatalog(pool);
  const renames = new Renames(settings);
  const targetRows = (through: Pool) => renames.reader(new MysqlRowStore(through, catalog, 'target'));
  const label = `process ${process.pid} on ${hostname()}, with state in ${state.folder}`;
  const lease = new Lease(wiring.target, { pipeline: settings.name, id: state.id, label }, signal);
  const guardsByStamp = members.length === 1;
  return {
    source: {
      name: wiring.sources.map(({ database }) => database).join(', '),
      log: log('stream'),
      rows: mergeRows(members),
      catalog: sourceCatalog,
      snapshots: mergeSnapshots(members),
      members,
    },
    target: {
      sink: renames.sink(
        new MysqlSink({ address: wiring.target, catalog, stamp, oldTool, guardsByStamp, lease, signal }),
      ),
      rows: targetRows(pool),
      catalog: renames.catalog(catalog),
      editor: new MysqlSchemaEditor({
        sources: members.map(({ pool }) => pool) as [Pool, ...Pool[]],
        merged: members.length > 1 ? sourceCatalog : null,
        naming: renames.naming,
        target: pool,
        stamp,
        fenced: (work) => lease.fenced(work),
      }),
    },
    check: {
      delayedLog: log('delayed'),
      spareLog: log('spare'),
      source: mergeRows(members.map(({ checkRows, catalog }) => ({ rows: checkRows, catalog }))),
      target: guarded(targetRows(checkPool), breakers.target, signal),
      replica:
        replica &&
        breakers.replica &&
        guarded(targetRows(checkPoolFor(replica, breakers.replica, signal)), breakers.replica, signal),
      sourceDigests: members.map(({ digests }) => digests),
      targetDigests: guarded(renames.reader(new MysqlDigests(checkPool, catalog)), breakers.target, signal),
      breakers,
    },
    oldTool:
      oldTool.stampColumn === null
        ? undefined
        : mysqlOldToolStamps(
            members.map(({ pool }) => pool),
            checkPool,
            oldTool,
          ),
  };
}

/** An open breaker ends the reads that are stuck on the server, and those that queue behind them. */
function checkPoolFor(address: MysqlAddress, breaker: Breaker, signal: AbortSignal): Pool {
  const pool = new Pool(address, CHECK_CONNECTIONS, signal);
  pool.vet = () => breaker.refuseIfOpen();
  breaker.whenOpened(() => pool.closeAll(), signal);
  return pool;
}

function storedServerId(store: PipelineStore, runtime: Runtime): number {
  const serverId = store.record.serverId ?? FIRST_SERVER_ID + Math.floor(runtime.random() * 2 ** 30);
  if (store.record.serverId === null) store.update({ serverId });
  return serverId;
}
