import { type Key, keyId } from '../../change/key.ts';
import { sameValue } from '../../change/same-value.ts';
import type { Write } from '../../change/sink.ts';
import { narrowShape } from '../../change/table.ts';
import { INVALID_ENUM, type Row } from '../../change/value.ts';
import { LAX_SQL_MODE, SQL_MODE } from '../connection.ts';
import { keyConditions } from '../key-sql.ts';
import { readRows } from '../mysql-row-store.ts';
import { quoteName } from '../sql.ts';
import type { Script } from './script.ts';
import { rowFault, type TableStatements } from './table-statements.ts';

/** Adds one table's writes to the transaction. Deletes go first, as they can only free unique values. */
export async function writeTable(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
  allLax = false,
): Promise<void> {
  const deletes: Key[] = [];
  const plain: Write[] = [];
  const lax: Write[] = [];
  for (const write of await withoutOutdated(script, table, writes)) {
    const { row } = write;
    if (row === null) deletes.push(write.key);
    else if (allLax || table.enums.some((index) => row[index] === INVALID_ENUM)) lax.push(write);
    else plain.push(write);
  }
  if (table.writesInKeyOrder) plain.sort(byLeadingNumber);
  deleteKeys(script, table, deletes);
  const upsert = (some: Write[]) =>
    script.addList(table.insertHead, some, (write) => table.tuple(write), table.upsertTail);
  upsert(plain);
  await readBack(script, table, plain, table.doubtful);
  if (lax.length === 0) return;
  // Only a lax session stores an ENUM's error value, and it lets any other cell be changed too.
  script.add(`SET sql_mode = '${LAX_SQL_MODE}'`);
  upsert(lax);
  script.add(`SET sql_mode = '${SQL_MODE}'`);
  await readBack(
    script,
    table,
    lax,
    table.written.map(({ index }) => index),
  );
}

/** Only for the index's sake, so negative numbers may be out of place. */
function byLeadingNumber(a: Write, b: Write): number {
  const one = a.key[0] ?? '';
  const other = b.key[0] ?? '';
  return one.length - other.length || (one < other ? -1 : one > other ? 1 : 0);
}

export function deleteKeys(script: Script, table: TableStatements, keys: readonly Key[]): void {
  for (const condition of keyConditions(table.shape, keys, script.connection.server)) {
    script.add(`DELETE FROM ${table.name} WHERE ${condition}`);
  }
}

/** Leaves out streamed changes whose row has a higher stamp. */
export async function withoutOutdated(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
): Promise<readonly Write[]> {
  const { versionColumn } = table;
  const streamed = versionColumn && table.guardsByStamp ? writes.filter((write) => write.streamed) : [];
  if (!versionColumn || streamed.length === 0) return writes;
  const lowest = streamed.reduce((version, write) => Math.min(version, write.version), Infinity);
  const keyShape = narrowShape(table.shape, []);
  const shape = { ...keyShape, columns: [...keyShape.columns, versionColumn] };
  await script.flush();
  const keys = streamed.map(({ key }) => key);
  const rows = await readRows(script.connection, shape, keys, ` AND ${quoteName(versionColumn.name)} > ${lowest}`);
  if (rows.length === 0) return writes;
  const stamps = new Map(rows.map((row) => [keyId(row.slice(0, -1)), Number(row.at(-1))]));
  return writes.filter((write) => !write.streamed || write.version >= (stamps.get(keyId(write.key)) ?? 0));
}

/** Refuses the rows unless the target now holds exactly their values in these columns. */
async function readBack(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
  indexes: readonly number[],
): Promise<void> {
  if (indexes.length === 0 || writes.length === 0) return;
  const shape = narrowShape(table.shape, indexes);
  const sourceIndexes = shape.columns.map((column) => table.shape.columns.indexOf(column));
  await script.flush();
  const rows = await readRows(
    script.connection,
    shape,
    writes.map(({ key }) => key),
  );
  const stored = new Map(rows.map((row) => [keyId(row.slice(0, shape.key.length)), row]));
  for (const { key, row } of writes) {
    const found = stored.get(keyId(key));
    const changed = shape.columns.find(
      (column, at) =>
        !found || !sameValue(column, (row as Row)[sourceIndexes[at] as number] ?? null, found[at] ?? null),
    );
    if (!changed) continue;
    const type = table.written.find(({ source }) => source === changed)?.target.type;
    throw rowFault(`The target's column '${changed.name}' (${type}) would round, cut or convert the value.`);
  }
}
