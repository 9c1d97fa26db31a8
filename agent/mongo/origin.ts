import { selectTables } from '../../src/change/selection.ts';
import type { PipelineSettings } from '../../src/change/settings.ts';
import { Scope } from '../../src/change/waiting.ts';
import { describeMongo, type MongoAddress } from '../../src/mongo/address.ts';
import { Layouts } from '../../src/mongo/layouts.ts';
import { Link } from '../../src/mongo/link.ts';
import { MongoCatalog } from '../../src/mongo/mongo-catalog.ts';
import { MongoChangeLog } from '../../src/mongo/mongo-change-log.ts';
import { MongoRowStore } from '../../src/mongo/mongo-row-store.ts';
import { MongoSnapshotSource } from '../../src/mongo/mongo-snapshot-source.ts';
import { inspectMongo } from '../../src/mongo/preflight.ts';
import { TargetTables } from '../../src/mongo/target-tables.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import { inspectPairs } from '../../src/mysql/preflight/preflight.ts';
import { ensureDatabase } from '../../src/mysql/schema/ensure-database.ts';
import { mysqlOldToolStamps } from '../../src/mysql/sink/old-tool-stamps.ts';
import { Breaker } from '../../src/verify/breaker.ts';
import { guarded } from '../../src/verify/guarded.ts';
import { ReadDigests } from '../../src/verify/sweep-reads.ts';
import type { SourceConfig } from '../config/config.ts';
import type { Origin, OriginContext, OriginPorts, Run } from '../pipeline/origin.ts';

interface Source {
  readonly settings: PipelineSettings;
  readonly address: MongoAddress;
  readonly outage: Outage | undefined;
  readonly breaker: Breaker;
}

/** One database of a replica set, and its change stream. */
export function mongoOrigin({ settings }: SourceConfig, address: MongoAddress, context: OriginContext): Origin {
  const { runtime, outage } = context;
  const label = describeMongo(address);
  const breaker = new Breaker('source', label, runtime);
  const selection = selectTables(settings);
  return {
    label,
    breakers: [breaker],
    watch(signal) {
      const link = new Link(address, signal, { outage });
      breaker.watch(() => link.primary(), signal).catch(() => {});
    },
    async inspect(targets, writes, signal) {
      using scope = new Scope(signal);
      const { findings, tables } = await inspectMongo(new Link(address, scope.signal, { outage }), selection, signal);
      return [...findings, ...(await inspectPairs({ settings, sources: [], targets, tables, writes }, signal))];
    },
    look(signal) {
      const [link, layouts] = [new Link(address, signal), new Layouts(selection)];
      return [{ catalog: new MongoCatalog(link, layouts), rows: new MongoRowStore(link, layouts, 'check') }];
    },
    ensureTarget: (target, signal) => ensureDatabase({ ...target, database: '' }, target, signal),
    connect: (run) => connect({ settings, address, outage, breaker }, run),
  };
}

function connect({ settings, address, outage, breaker }: Source, { signal, store }: Run): OriginPorts {
  const { oldTool } = settings;
  const link = new Link(address, signal, { outage });
  const checkLink = new Link(address, signal, { outage, timeline: link.timeline });
  breaker.whenOpened(() => checkLink.interrupt(breaker.refusal()), signal);
  const layouts = new Layouts(selectTables(settings));
  const [log, checkLog] = [new MongoChangeLog(link, layouts), new MongoChangeLog(checkLink, layouts)];
  const catalog = new MongoCatalog(link, layouts);
  const rows = new MongoRowStore(link, layouts, 'refresh');
  const checkRows = guarded(new MongoRowStore(checkLink, layouts, 'check'), breaker, signal);
  return {
    source: {
      name: address.database,
      log,
      rows,
      catalog,
      snapshots: new MongoSnapshotSource(link, layouts, log),
      members: [{ log, rows, catalog }],
    },
    check: { delayedLog: checkLog, spareLog: checkLog, source: checkRows, sourceDigests: [new ReadDigests(checkRows)] },
    editorFor: ({ pool, naming, fenced }) =>
      new TargetTables({ source: catalog, layouts, pool, naming, fenced, stamp: settings.stamp, store }),
    oldToolOf: ({ checkPool }) =>
      oldTool.stampColumn === null
        ? undefined
        : {
            highest: mysqlOldToolStamps([], checkPool, oldTool).highest,
            sourceTimeUs: async () => (await link.primary()).nowMs * 1000,
          },
  };
}
