import type { Naming } from '../change/naming.ts';
import type { SchemaColumn } from '../change/table.ts';
import { utf8Text } from '../change/value.ts';
import { quoteName } from './sql.ts';

const name = (text: string) => utf8Text(quoteName(text));

/** Statements for a person to run on the target. They are asked for under the source's names. */
export function mysqlRemedies(database: string, naming: Naming) {
  const alter = (table: string) => `ALTER TABLE ${name(database)}.${name(naming.tables.toTarget(table))}`;
  const columnOf = (table: string, column: string) => name(naming.columns(table).toTarget(column));
  return {
    addUniqueKey: (table: string, columns: readonly string[]) =>
      `${alter(table)} ADD UNIQUE (${columns.map((column) => columnOf(table, column)).join(', ')});`,
    allowNull: (table: string, { name: column, type, collation }: SchemaColumn) =>
      `${alter(table)} MODIFY ${columnOf(table, column)} ${type}${collation ? ` COLLATE ${collation}` : ''} NULL;`,
  };
}
