import { join } from 'node:path';
import type { Catalog } from '../../../src/change/catalog.ts';
import type { Runtime } from '../../../src/change/runtime.ts';
import { describeAddress, type MysqlAddress } from '../../../src/mysql/address.ts';
import { MysqlHistory } from '../../../src/mysql/binlog/mysql-history.ts';
import { MysqlDigests } from '../../../src/mysql/mysql-digests.ts';
import { MysqlRowStore } from '../../../src/mysql/mysql-row-store.ts';
import { Pool } from '../../../src/mysql/pool.ts';
import { inspectPairs } from '../../../src/mysql/preflight/preflight.ts';
import { serverProbe } from '../../../src/mysql/probe.ts';
import { ensureDatabase } from '../../../src/mysql/schema/ensure-database.ts';
import { MysqlCatalog } from '../../../src/mysql/schema/mysql-catalog.ts';
import { MysqlSchemaEditor } from '../../../src/mysql/schema/mysql-schema-editor.ts';
import { mysqlOldToolStamps } from '../../../src/mysql/sink/old-tool-stamps.ts';
import { MysqlSnapshotSource } from '../../../src/mysql/snapshot/mysql-snapshot-source.ts';
import { mergeCatalogs } from '../../../src/replicate/merge/merged-catalog.ts';
import { mergeHistories } from '../../../src/replicate/merge/merged-history.ts';
import { mergeLogs } from '../../../src/replicate/merge/merged-log.ts';
import { mergeRows, mergeSnapshots } from '../../../src/replicate/merge/merged-rows.ts';
import type { PipelineStore } from '../../../src/state/pipeline-store.ts';
import { Breaker } from '../../../src/verify/breaker.ts';
import { guarded } from '../../../src/verify/guarded.ts';
import type { SourceConfig } from '../../config/config.ts';
import type { Origin, OriginContext, OriginPorts, Run } from '../origin.ts';
import { checkPoolFor, mainPoolFor } from '../pools.ts';
import { LogReaders, READERS, type ReaderRole } from './log-readers.ts';

/** Far above the ids that people give their servers. */
const FIRST_SERVER_ID = 2 ** 31;

interface Sources {
  readonly config: SourceConfig;
  readonly runtime: Runtime;
  readonly readers: LogReaders;
  readonly databases: readonly { readonly address: MysqlAddress; readonly breaker: Breaker }[];
}

/** One database and its binlog, or several that are merged. */
export function mysqlOrigin(config: SourceConfig, { runtime, outage, life }: OriginContext): Origin {
  const addresses = config.sources.map((address) => ({ ...address, outage }));
  const databases = addresses.map((address) => ({
    address,
    breaker: new Breaker('source', describeAddress(address), runtime),
  }));
  const { acceptsFilter } = config;
  const readers = new LogReaders(addresses, runtime, life);
  return {
    label: addresses.map(describeAddress).join(', '),
    breakers: databases.map(({ breaker }) => breaker),
    watch(signal) {
      for (const { address, breaker } of databases) breaker.watch(serverProbe(address, signal), signal).catch(() => {});
    },
    inspect: (targets, writes, signal) =>
      inspectPairs({ settings: config.settings, sources: addresses, targets, writes, acceptsFilter }, signal),
    look: (signal) =>
      addresses.map((address) => {
        const pool = new Pool(address, 1, signal);
        const catalog = new MysqlCatalog(pool);
        return { catalog, rows: new MysqlRowStore(pool, catalog, 'source') };
      }),
    ensureTarget: (target, signal) => ensureDatabase(addresses[0] as MysqlAddress, target, signal),
    connect: (run) => connect({ config, runtime, readers, databases }, run),
  };
}

function connect({ config, runtime, readers, databases }: Sources, run: Run): OriginPorts {
  const { shard, state, store, signal, targetPool } = run;
  const { lanes, stamp, oldTool } = config.settings;
  const serverId = config.serverId === null ? storedServerId(store, runtime) : config.serverId + shard.index * READERS;
  const members = databases.map(({ address, breaker }, index) => {
    const [pool, checkPool] = [mainPoolFor(address, lanes, signal), checkPoolFor(address, breaker, signal)];
    const catalog: Catalog = new MysqlCatalog(pool);
    const request = {
      member: index,
      shard,
      serverId,
      spoolDir: join(state.folder, 'spool'),
      acceptsFilter: config.acceptsFilter,
    };
    const reader = (role: ReaderRole, through: Pool) => readers.open({ ...request, role, pool: through });
    const stream = reader('stream', pool);
    return {
      name: describeAddress(address),
      log: stream,
      history: new MysqlHistory([pool, checkPool]),
      pool,
      catalog,
      rows: new MysqlRowStore(pool, catalog, 'source'),
      snapshots: new MysqlSnapshotSource(pool, catalog, targetPool),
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
  const catalog = mergeCatalogs(members.map((member) => member.catalog));
  const pools = members.map(({ pool }) => pool) as [Pool, ...Pool[]];
  return {
    source: {
      name: databases.map(({ address }) => address.database).join(', '),
      log: log('stream'),
      rows: mergeRows(members),
      catalog,
      snapshots: mergeSnapshots(members),
      members,
      // Where the changes come from elsewhere, the checkpoint is no place in this binlog.
      history: config.changes ? undefined : mergeHistories(members),
    },
    check: {
      delayedLog: log('delayed'),
      spareLog: log('spare'),
      source: mergeRows(members.map((member) => ({ rows: member.checkRows, catalog: member.catalog }))),
      sourceDigests: members.map(({ digests }) => digests),
    },
    sourcePools: pools,
    editorFor: ({ pool, naming, fenced }) =>
      new MysqlSchemaEditor({
        sources: pools,
        merged: members.length > 1 ? catalog : null,
        naming,
        target: pool,
        stamp,
        store,
        fenced,
      }),
    oldToolOf: ({ checkPool }) =>
      oldTool.stampColumn === null ? undefined : mysqlOldToolStamps(pools, checkPool, oldTool),
  };
}

function storedServerId(store: PipelineStore, runtime: Runtime): number {
  const serverId = store.record.serverId ?? FIRST_SERVER_ID + Math.floor(runtime.random() * 2 ** 30);
  if (store.record.serverId === null) store.update({ serverId });
  return serverId;
}
