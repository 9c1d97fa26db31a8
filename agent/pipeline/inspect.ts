import type { Catalog } from '../../src/change/catalog.ts';
import { Fault } from '../../src/change/fault.ts';
import type { Finding } from '../../src/change/finding.ts';
import { type PipelineSettings, stageWrites } from '../../src/change/settings.ts';
import { Scope } from '../../src/change/waiting.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import { MysqlRowStore } from '../../src/mysql/mysql-row-store.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { inspectServers } from '../../src/mysql/preflight/preflight.ts';
import { mysqlRemedies } from '../../src/mysql/remedies.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { mergeCatalogs } from '../../src/replicate/merge/merged-catalog.ts';
import { Renames } from '../../src/replicate/renames.ts';
import { inspectMerge } from '../../src/replicate/routing-findings.ts';
import { problemOf } from '../../src/replicate/status.ts';
import { inspectTables, type TableReport } from '../../src/replicate/table-findings.ts';
import type { PipelineConfig } from '../config/config.ts';

const distinct = (findings: readonly Finding[]) => [
  ...new Map(findings.map((found) => [found.message + found.sql, found])).values(),
];

/** Inspects every server at least once, each beside one of the other side. */
export async function inspectPairs(
  settings: PipelineSettings,
  sources: readonly MysqlAddress[],
  targets: readonly MysqlAddress[],
  writes: boolean,
  signal: AbortSignal,
): Promise<Finding[]> {
  const pairs = Array.from({ length: Math.max(sources.length, targets.length) }, (_, index) => ({
    source: sources[index % sources.length] as MysqlAddress,
    target: targets[index % targets.length] as MysqlAddress,
  }));
  return distinct(
    (await Promise.all(pairs.map((pair) => inspectServers({ ...pair, settings, writes }, signal)))).flat(),
  );
}

/** All that `check` and `init` report of a pipeline. Writes nothing. */
export async function inspectPipeline(
  { settings, sources, targets }: PipelineConfig,
  hasRun: boolean,
  signal: AbortSignal,
): Promise<TableReport> {
  using scope = new Scope(signal);
  const findings = await inspectPairs(settings, sources, targets, stageWrites(settings.stage ?? 'live'), scope.signal);
  const catalogOf = (address: MysqlAddress): Catalog => new MysqlCatalog(new Pool(address, 1, scope.signal));
  // What keeps a side from being described is nearly always a finding already.
  const explain = (error: unknown) => {
    if (!(error instanceof Fault)) throw error;
    const explained = error.code === 'database_missing' || findings.some(({ level }) => level === 'error');
    if (!explained) findings.push({ level: 'error', ...problemOf(error), sql: null });
    return null;
  };
  const members = sources.map((address) => {
    const pool = new Pool(address, 1, scope.signal);
    const catalog = new MysqlCatalog(pool);
    return { catalog, rows: new MysqlRowStore(pool, catalog, 'source') };
  });
  const source = mergeCatalogs(members.map(({ catalog }) => catalog));
  const renames = new Renames(settings);
  const reports: TableReport[] = [];
  for (const address of (await source.describe().catch(explain)) ? targets : []) {
    const target = renames.catalog(catalogOf(address));
    await target.describe().catch(explain);
    const report = await inspectTables(settings, source, target, {
      hasRun,
      shards: targets.length,
      remedies: mysqlRemedies(address.database, renames.naming),
    }).catch(explain);
    if (report) reports.push(report);
  }
  const tables = reports[0]?.tables ?? [];
  const ofMerge = await inspectMerge(settings, source, members, tables).catch(explain);
  return {
    findings: distinct([...findings, ...reports.flatMap((report) => report.findings), ...(ofMerge ?? [])]),
    tables,
    filledTables: [...new Set(reports.flatMap((report) => report.filledTables))],
  };
}
