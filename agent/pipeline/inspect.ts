import type { Catalog } from '../../src/change/catalog.ts';
import { Fault } from '../../src/change/fault.ts';
import { Scope } from '../../src/change/waiting.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { inspectServers } from '../../src/mysql/preflight/preflight.ts';
import { mysqlRemedies } from '../../src/mysql/remedies.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { problemOf } from '../../src/replicate/status.ts';
import { inspectTables, type TableReport } from '../../src/replicate/table-findings.ts';
import type { PipelineConfig } from '../config/config.ts';

/** All that `check` and `init` report of a pipeline. Writes nothing. */
export async function inspectPipeline(
  config: PipelineConfig,
  hasRun: boolean,
  signal: AbortSignal,
): Promise<TableReport> {
  using scope = new Scope(signal);
  const findings = await inspectServers(config, scope.signal);
  const source: Catalog = new MysqlCatalog(new Pool(config.source, 1, scope.signal));
  const target: Catalog = new MysqlCatalog(new Pool(config.target, 1, scope.signal));
  // What keeps a side from being described is nearly always a finding already.
  const explain = (error: unknown) => {
    if (!(error instanceof Fault)) throw error;
    const explained = error.code === 'database_missing' || findings.some(({ level }) => level === 'error');
    if (!explained) findings.push({ level: 'error', ...problemOf(error), sql: null });
    return null;
  };
  const [described] = await Promise.all([source.describe().catch(explain), target.describe().catch(explain)]);
  const remedies = mysqlRemedies(config.target.database);
  const report =
    described && (await inspectTables(config.settings, source, target, { hasRun, remedies }).catch(explain));
  return { tables: [], filledTables: [], ...report, findings: [...findings, ...(report?.findings ?? [])] };
}
