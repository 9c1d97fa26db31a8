import { type Key, keyId } from '../../../model/key.ts';
import { narrowShape } from '../../../model/table.ts';
import type { Write } from '../../../ports/sink.ts';
import { beyondKey } from '../rows/key-sql.ts';
import { readRows } from '../rows/mysql-row-store.ts';
import { writeConditions } from './conditions.ts';
import type { Script } from './script.ts';
import type { TableStatements } from './table-statements.ts';

export function deleteKeys(script: Script, table: TableStatements, keys: readonly Key[]): void {
  for (const { sql } of writeConditions(table, keys, script.connection.server))
    script.add(`DELETE ${table.name} FROM ${table.byKey} WHERE ${sql} AND ${beyondKey(table.schema)}`);
}

/**
 * Deletes the writes' rows so that they can be inserted again. Returns the writes, extended with their target-only
 * cells, and the statements for them.
 */
export async function takeOut(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
): Promise<{ table: TableStatements; writes: readonly Write[] }> {
  const keys = writes.map(({ key }) => key);
  const own = table.schema.columns.filter(
    (column) => !column.generated && !table.written.some(({ target }) => target === column),
  );
  const keyShape = narrowShape(table.shape, []);
  const ownShape = { ...keyShape, columns: [...keyShape.columns, ...own] };
  await script.flush();
  const rows = own.length > 0 ? await readRows(script.connection, ownShape, table.schema, keys, ' FOR UPDATE') : [];
  deleteKeys(script, table, keys);
  if (rows.length === 0) return { table, writes };
  const width = keyShape.columns.length;
  const ownCells = new Map(rows.map((row) => [keyId(row.slice(0, width)), row.slice(width)]));
  const { columns } = table.shape;
  const copied = [
    ...table.written.map(({ index }) => index),
    ...table.computed,
    ...own.map((_, at) => columns.length + at),
  ];
  const shape = { ...table.shape, columns: [...columns, ...own], copied };
  return {
    table: table.forShape(shape),
    writes: writes.map((write) => {
      const row = [...(write.row ?? []), ...(ownCells.get(keyId(write.key)) ?? own.map(() => null))];
      return { ...write, shape, row };
    }),
  };
}
