import type { Catalog, Schemas } from '../change/catalog.ts';
import type { Finding } from '../change/finding.ts';
import { selectTables } from '../change/selection.ts';
import type { PipelineSettings } from '../change/settings.ts';
import { findColumn, type SchemaColumn } from '../change/table.ts';
import { columnDrift } from './column-drift.ts';
import { inspectRoutes } from './routing-findings.ts';
import type { Problem } from './status.ts';
import { chooseKey, filledProblem, fitColumns, hasUniqueKey, keyMisfit } from './table-fit.ts';

/** Spells the statements that mend a finding, in the target's dialect. */
export interface Remedies {
  addUniqueKey(table: string, columns: readonly string[]): string;
  allowNull(table: string, column: SchemaColumn): string;
}

export interface TableReport {
  readonly findings: Finding[];
  readonly tables: string[];
  readonly filledTables: string[];
}

interface Circumstances {
  readonly hasRun: boolean;
  readonly shards: number;
  readonly remedies?: Remedies;
  /** Without one, `source` is the target's own catalog, and the log may yet bring more tables. */
  readonly hasSource?: boolean;
}

export const hiddenParents = (schemas: Schemas): Problem[] =>
  [...new Set(schemas.values().flatMap(({ upstream }) => upstream?.hidden ?? []))].map((parent) => ({
    code: 'parent_hidden',
    message: `Cascades come from table ${parent}, whose own foreign keys this user cannot see. One that starts above it would be missed.`,
    next: "Grant the source's user SELECT on that table's database.",
  }));

/** What stands in the way of copying the selected tables. Both catalogs must have been described. */
export async function inspectTables(
  settings: PipelineSettings,
  source: Catalog,
  target: Catalog,
  { hasRun, shards, remedies, hasSource = true }: Circumstances,
): Promise<TableReport> {
  const selection = selectTables(settings);
  const report: TableReport = { findings: [], tables: [], filledTables: [] };
  const find = (level: Finding['level'], problem: Problem, sql: string | null = null) =>
    report.findings.push({ level, ...problem, sql });

  for (const [name, from] of source.tables) {
    if (selection.isScratch(name)) {
      const message = `Table ${name} is left out, as it is named like an online schema change's working copy.`;
      find('warning', { code: 'table_left_out', message, next: 'To copy it, list it by name under `tables`.' });
    }
    const rules = selection.rulesFor(name);
    if (!rules) continue;
    report.tables.push(name);
    const to = target.tables.get(name);
    if (to && (await target.hasRows(name))) report.filledTables.push(name);
    for (const column of rules.ignoreColumns.filter(
      (ignored) => !findColumn(from, ignored) && !(to && findColumn(to, ignored)),
    )) {
      const message = `Table ${name} has no column ${column} to ignore.`;
      find('warning', { code: 'column_unknown', message, next: 'Correct `ignore_columns`.' });
    }
    const key = chooseKey(from, rules);
    if ('code' in key) {
      find('error', key);
      continue;
    }
    if (rules.key && !(await source.identifiesRows(name, key))) {
      const message = `The configured key of table ${name}, (${key.join(', ')}), is NULL or repeated in some rows.`;
      find('error', { code: 'key_not_unique', message, next: 'Name columns that tell every row apart.' });
    }
    if (!to) continue;
    const misfit = keyMisfit(from, to, key);
    if (misfit) find('error', misfit, hasUniqueKey(to, key) ? undefined : remedies?.addUniqueKey(name, key));
    const { unfilled } = fitColumns(from, to, rules, settings);
    const drift = columnDrift(from, to, rules, settings);
    for (const column of unfilled) {
      const message = `Column ${column.name} of the target's table ${name} is NOT NULL with no default, and Tandem has no value for it.`;
      find(
        'error',
        { code: 'target_column_required', message, next: 'Give it a default, or allow NULL.' },
        remedies?.allowNull(name, column),
      );
    }
    if (drift.length > 0) {
      const next =
        'Tandem writes the columns that both sides have. List any that should differ under `ignore_columns`.';
      find('warning', { code: 'schema_drift', message: `Table ${name}: ${drift.join(' ')}`, next });
    }
  }

  for (const problem of hasSource ? hiddenParents(source.tables) : []) find('warning', problem);
  report.findings.push(...inspectRoutes(settings, shards, source, report.tables));
  for (const { pattern, rules } of hasSource ? settings.tables : []) {
    const matching = selectTables({ schema: settings.schema, tables: [{ pattern, rules }] });
    if (source.tables.keys().some((name) => matching.rulesFor(name))) continue;
    const message =
      pattern === '*' ? 'The source has no tables yet.' : `The source has no table that matches ${pattern}.`;
    find('warning', {
      code: 'table_unknown',
      message,
      next: 'Check the names in the config. A table is copied once it exists.',
    });
  }
  if (!hasRun && settings.stage === null && report.filledTables.length > 0) {
    find('error', filledProblem(settings.name, report.filledTables, hasSource));
  }
  return report;
}
