import type { Catalog } from '../../src/change/catalog.ts';
import { Fault } from '../../src/change/fault.ts';
import { distinctFindings } from '../../src/change/finding.ts';
import { stageWrites } from '../../src/change/settings.ts';
import { Scope } from '../../src/change/waiting.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { mysqlRemedies } from '../../src/mysql/remedies.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { mergeCatalogs } from '../../src/replicate/merge/merged-catalog.ts';
import { Renames } from '../../src/replicate/renames.ts';
import { inspectMerge } from '../../src/replicate/routing-findings.ts';
import { problemOf } from '../../src/replicate/status.ts';
import { inspectTables, type TableReport } from '../../src/replicate/table-findings.ts';
import { unstamped } from '../../src/unaided/unstamped.ts';
import type { CopyConfig } from '../config/config.ts';
import { SILENT, systemRuntime } from '../system-runtime.ts';
import { ownershipInspector, type Past } from './inspect-ownership.ts';
import { originOf } from './origin-of.ts';

/** Only a feed can say which of a site's tables it will write. */
const unlessSitesOwn = (report: TableReport): TableReport => ({
  ...report,
  findings: report.findings.map((finding) => ({
    ...finding,
    level: 'warning',
    message: `${finding.message} That matters only for a table that the feed has.`,
  })),
});

/** All that `check` and `init` report of a pipeline. Writes nothing. */
export async function inspectPipeline(config: CopyConfig, past: Past, signal: AbortSignal): Promise<TableReport> {
  using scope = new Scope(signal);
  const { settings, targets } = config;
  const origin = originOf(config, { runtime: systemRuntime(SILENT), outage: undefined, life: null });
  const findings = await origin.inspect(targets, stageWrites(settings.stage ?? 'live'), scope.signal);
  const catalogOf = (address: MysqlAddress): Catalog => new MysqlCatalog(new Pool(address, 1, scope.signal));
  // What keeps a side from being described is nearly always a finding already.
  const explain = (error: unknown) => {
    if (!(error instanceof Fault)) throw error;
    const explained = error.code === 'database_missing' || findings.some(({ level }) => level === 'error');
    if (!explained) findings.push({ level: 'error', ...problemOf(error), sql: null });
    return null;
  };
  const members = origin.look(scope.signal);
  const source = members.length > 0 ? mergeCatalogs(members.map(({ catalog }) => catalog)) : null;
  const renames = new Renames(settings);
  const inspectOwnership = ownershipInspector(config, past, scope.signal);
  const reports: TableReport[] = [];
  const isKnown = !source || (await source.describe().catch(explain));
  for (const [index, address] of isKnown ? targets.entries() : []) {
    const shard = { index, count: targets.length };
    const target = renames.catalog(catalogOf(address));
    await target.describe().catch(explain);
    const ofTables = await inspectTables(settings, source ?? unstamped(target, settings.stamp), target, {
      hasSource: source !== null,
      hasRun: past.hasRun || Boolean(await origin.hasRunElsewhere?.(address, shard, scope.signal).catch(explain)),
      shards: targets.length,
      remedies: mysqlRemedies(address.database, renames.naming),
    }).catch(explain);
    if (!ofTables) continue;
    const ofOwners = (await inspectOwnership(address, shard, ofTables.tables).catch(explain)) ?? [];
    // The advice for a filled target would lead to a second writer.
    const others = ofTables.findings.filter(({ code }) => code !== 'target_filled' || ofOwners.length === 0);
    const report = { ...ofTables, findings: [...ofOwners, ...others] };
    reports.push(config.changes?.kind === 'shipped' ? unlessSitesOwn(report) : report);
  }
  const tables = reports[0]?.tables ?? [];
  const ofMerge = source && (await inspectMerge(settings, source, members, tables).catch(explain));
  return {
    findings: distinctFindings([...findings, ...reports.flatMap((report) => report.findings), ...(ofMerge ?? [])]),
    tables,
    filledTables: [...new Set(reports.flatMap((report) => report.filledTables))],
  };
}
