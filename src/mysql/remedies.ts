import type { SchemaColumn } from '../change/table.ts';
import { utf8Text } from '../change/value.ts';
import { quoteName } from './sql.ts';

const name = (text: string) => utf8Text(quoteName(text));

/** Statements for a person to run on the target. */
export function mysqlRemedies(database: string) {
  const alter = (table: string) => `ALTER TABLE ${name(database)}.${name(table)}`;
  return {
    addUniqueKey: (table: string, columns: readonly string[]) =>
      `${alter(table)} ADD UNIQUE (${columns.map(name).join(', ')});`,
    allowNull: (table: string, { name: column, type, collation }: SchemaColumn) =>
      `${alter(table)} MODIFY ${name(column)} ${type}${collation ? ` COLLATE ${collation}` : ''} NULL;`,
  };
}
