import { hostname } from 'node:os';
import type { Runtime } from '../../src/change/runtime.ts';
import type { PipelineSettings, Shard } from '../../src/change/settings.ts';
import { describeAddress, type MysqlAddress } from '../../src/mysql/address.ts';
import { MysqlDigests } from '../../src/mysql/mysql-digests.ts';
import { MysqlRowStore } from '../../src/mysql/mysql-row-store.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import type { Pool } from '../../src/mysql/pool.ts';
import { serverProbe } from '../../src/mysql/probe.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { Lease } from '../../src/mysql/sink/lease.ts';
import { mysqlRecord, TwinShards } from '../../src/mysql/sink/mysql-record.ts';
import { MysqlSink } from '../../src/mysql/sink/mysql-sink.ts';
import { NoticedTriggers } from '../../src/mysql/sink/noticed-triggers.ts';
import type { Ports } from '../../src/replicate/ports.ts';
import { Renames } from '../../src/replicate/renames.ts';
import type { PipelineStore } from '../../src/state/pipeline-store.ts';
import type { State } from '../../src/state/state.ts';
import { Breaker, type Breakers } from '../../src/verify/breaker.ts';
import { guarded } from '../../src/verify/guarded.ts';
import type { CopyConfig } from '../config/config.ts';
import type { Origin, TargetSide } from './origin.ts';
import { originOf } from './origin-of.ts';
import { checkPoolFor, mainPoolFor } from './pools.ts';

/** What one shard connects to. It outlives a run. */
export interface Wiring {
  readonly settings: PipelineSettings;
  readonly shard: Shard;
  /** The same for every shard. */
  readonly origin: Origin;
  readonly target: MysqlAddress;
  readonly replica: MysqlAddress | null;
  readonly breakers: Breakers;
  readonly twins: TwinShards;
}

/** With a `life`, the shards share their readers of the log until it ends. */
export function wire(
  config: CopyConfig,
  outages: Partial<Record<'source' | 'target', Outage>>,
  runtime: Runtime,
  life: AbortSignal | null = null,
): Wiring[] {
  const origin = originOf(config, { runtime, outage: outages.source, life });
  const { verify } = config.settings;
  const settings = origin.withoutSource
    ? { ...config.settings, forceSync: false, verify: { ...verify, enabled: false } }
    : config.settings;
  const twins = new TwinShards(config.targets);
  return config.targets.map((address, index) => {
    const replica = config.replicas[index] ?? null;
    return {
      settings,
      shard: { index, count: config.targets.length },
      origin,
      target: { ...address, outage: outages.target },
      replica,
      twins,
      breakers: {
        sources: origin.breakers,
        target: new Breaker('target', describeAddress(address), runtime),
        replica: replica && new Breaker('replica', describeAddress(replica), runtime),
      },
    };
  });
}

/** An event as one shard records it. Several would otherwise leave events that look like repeats. */
export const ofShard = ({ shard }: Wiring, message: string): string =>
  shard.count > 1 ? `Shard ${shard.index}: ${message}` : message;

/** Has every breaker probe its database until the signal aborts. */
export function watchBreakers(wirings: readonly Wiring[], signal: AbortSignal): void {
  const watch = (breaker: Breaker, address: MysqlAddress) =>
    breaker.watch(serverProbe(address, signal), signal).catch(() => {});
  wirings[0]?.origin.watch(signal);
  for (const { breakers, target, replica } of wirings) {
    watch(breakers.target, target);
    if (breakers.replica && replica) watch(breakers.replica, replica);
  }
}

/** The adapters for one run of one shard. They connect on demand, and close when the signal aborts. */
export function connect(wiring: Wiring, state: State, store: PipelineStore, signal: AbortSignal): Ports {
  const { settings, shard, breakers, replica, target: address } = wiring;
  const { lanes, stamp, oldTool } = settings;
  const [pool, checkPool] = [mainPoolFor(address, lanes, signal), checkPoolFor(address, breakers.target, signal)];
  const catalog = new MysqlCatalog(pool);
  const noticedTriggers = new NoticedTriggers();
  const renames = new Renames(settings);
  const rowsBy = (through: Pool) => renames.reader(new MysqlRowStore(through, catalog, 'target'));
  const place = `on ${hostname()}, with state in ${state.folder}`;
  const label = `process ${process.pid} ${place}`;
  const lease = new Lease(address, { pipeline: settings.name, id: state.id, label }, signal);
  const target: TargetSide = {
    pool,
    checkPool,
    catalog: renames.catalog(noticedTriggers.shownIn(catalog)),
    rows: rowsBy(pool),
    naming: renames.naming,
    fenced: (work) => (from.group ?? lease).fenced(work),
  };
  const from = wiring.origin.connect({ shard, state, store, signal, targetPool: pool, target });
  const guardsByStamp = from.source.members.length === 1;
  const { naming } = renames;
  const runsTriggers = (table: string) => naming.rulesFor(naming.tables.toSource(table))?.targetTriggers === 'run';
  const writing = { address, catalog, stamp, oldTool, runsTriggers, noticedTriggers, signal };
  const runs = (pipeline: string) => state.configured?.has(pipeline) ?? true;
  const record = mysqlRecord({
    claimant: { id: state.id, label: place, group: from.group?.topic ?? null, runs },
    target: pool,
    sources: from.sourcePools ?? [],
    shard: shard.index,
    twins: wiring.twins,
  });
  const sink = from.group
    ? { ...from.group.sinkFor(writing), record }
    : new MysqlSink({ ...writing, guardsByStamp, lease, record });
  return {
    source: from.source,
    target: {
      sink: renames.sink(sink),
      rows: target.rows,
      catalog: target.catalog,
      editor: from.editorFor(target),
    },
    check: {
      ...from.check,
      target: guarded(rowsBy(checkPool), breakers.target, signal),
      replica:
        replica &&
        breakers.replica &&
        guarded(rowsBy(checkPoolFor(replica, breakers.replica, signal)), breakers.replica, signal),
      targetDigests: guarded(renames.reader(new MysqlDigests(checkPool, catalog)), breakers.target, signal),
      breakers,
    },
    oldTool: from.oldToolOf?.(target),
    unaided: from.unaided,
    group: from.group,
  };
}
