import type { TableRules } from '../change/settings.ts';
import { findColumn, type SchemaColumn, type TableSchema } from '../change/table.ts';
import { copiedColumnTest, type StampSettings, stampNames } from './table-fit.ts';

/** A sentence for each way in which the two sides' columns differ. */
export function columnDrift(
  source: TableSchema,
  target: TableSchema,
  rules: TableRules,
  settings: StampSettings,
): string[] {
  const counts = copiedColumnTest(source, rules, settings);
  const drift: string[] = [];
  for (const from of source.columns.filter(counts)) {
    const to = findColumn(target, from.name);
    if (!to) drift.push(`Column ${from.name} is only on the source, and is not copied.`);
    else if (spell(from) !== spell(to))
      drift.push(`Column ${from.name} is ${spell(from)} on the source and ${spell(to)} on the target.`);
  }
  for (const { name } of target.columns.filter(counts)) {
    if (!findColumn(source, name)) drift.push(`Column ${name} is only on the target.`);
  }
  for (const name of stampNames(settings)) {
    if (!findColumn(target, name)) drift.push(`Stamp column ${name} is missing on the target.`);
  }
  return drift;
}

/** An integer's display width is no difference: MySQL hides it and MariaDB shows it. */
function spell({ type, kind, charset, nullable }: SchemaColumn): string {
  const bare = kind === 'integer' || kind === 'year' ? type.replace(/\(\d+\)/, '') : type;
  return `${bare}${charset ? ` ${charset}` : ''}${nullable ? '' : ' NOT NULL'}`;
}
