import { type Fault, isFault } from '../../../model/fault.ts';
import { keyId, keysOf } from '../../../model/key.ts';
import { sameValue } from '../../../model/same-value.ts';
import { type Column, findColumn, narrowShape, pick } from '../../../model/table.ts';
import { type Bytes, INVALID_ENUM, unrepresentableCause } from '../../../model/value.ts';
import { cellsOf, isRemoval, type Write } from '../../../ports/sink.ts';
import { LAX_SQL_MODE, SQL_MODE } from '../client/connection.ts';
import { quoteName } from '../client/sql.ts';
import { readRows } from '../rows/mysql-row-store.ts';
import { deleteKeys, takeOut } from './removals.ts';
import { type Script, USUAL_SESSION } from './script.ts';
import { rowFault, type TableStatements } from './table-statements.ts';
import { type TimeZones, UTC } from './time-zones.ts';
import { addUpdates } from './updates.ts';

/** A row that the target stored with a different value than was written. */
interface Mismatch {
  readonly write: Write;
  readonly column: Column;
}

/**
 * Adds the rows to the transaction, and throws unless the target then holds exactly their values. A `lax` session
 * stores what a strict one refuses, such as an ENUM's error value, but may also change any other cell.
 */
async function upsert(script: Script, table: TableStatements, writes: readonly Write[], lax: boolean): Promise<void> {
  if (writes.length === 0) return;
  if (table.zones) return upsertInTheirZones(script, table, table.zones, writes, lax);
  const [mismatch] = await upsertIn(script, table, writes, lax, UTC);
  if (mismatch) throw mismatchFault(table, mismatch);
}

/**
 * A stored column such as DATE(ts) has the value that the writer's time zone gave it on the source. The log has that
 * value but not the zone, so each row is written in a zone that gives the same one.
 */
async function upsertInTheirZones(
  script: Script,
  usual: TableStatements,
  zones: TimeZones,
  writes: readonly Write[],
  lax: boolean,
): Promise<void> {
  let refusal: Fault | undefined;
  let mismatch: Mismatch | undefined;
  /** Returns the rows that are still wrong. */
  const attempt = async (table: TableStatements, some: readonly Write[], zone: Bytes): Promise<readonly Write[]> => {
    try {
      const mismatches = await upsertIn(script, table, some, lax, zone);
      mismatch = mismatches[0] ?? mismatch;
      return mismatches.map(({ write }) => write);
    } catch (error) {
      // In the wrong zone a row can also clash on a unique index, or fail a CHECK. The caller splits a refused batch.
      if (writes.length > 1 || !isFault(error, 'row', 'clash')) throw error;
      refusal ??= error;
      script.reset();
      return some;
    }
  };
  const wrong = await attempt(usual, writes, zones.likeliest);
  if (wrong.length === 0) return;
  // MariaDB skips an update that would change only generated columns.
  const { table, writes: removed } = await takeOut(script, usual, wrong);
  for (let [first, ...rest] = removed; first; ) {
    const row = first;
    script.add('SAVEPOINT zone');
    await script.flush();
    const zone = await zones.find(offsetShownBy(table, row), async (candidate) => {
      const fits = (await attempt(table, [row], candidate)).length === 0;
      if (!fits) await script.connection.run('ROLLBACK TO zone');
      return fits;
    });
    if (zone === null) throw refusal ?? mismatchFault(table, mismatch as Mismatch);
    const left = rest.length > 0 ? await attempt(table, rest, zone) : [];
    const keys = left.map(({ key }) => key);
    deleteKeys(script, table, keys);
    [first, ...rest] = left;
  }
}

/** Derives the writer's UTC offset in minutes, assuming a generated DATETIME is the local time of a TIMESTAMP. */
function offsetShownBy({ shape, computed, written }: TableStatements, { row }: Write): number | null {
  const local = computed.find((index) => shape.columns[index]?.kind === 'datetime');
  const utc = written.find(({ target }) => target.kind === 'timestamp')?.index;
  if (local === undefined || utc === undefined) return null;
  const minutesAt = (index: number) => Date.parse(`${row?.[index]?.slice(0, 16)}Z`) / 60_000;
  return minutesAt(local) - minutesAt(utc);
}

async function upsertIn(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
  lax: boolean,
  zone: Bytes,
): Promise<Mismatch[]> {
  const isUsual = !lax && zone === UTC;
  if (!isUsual) script.add(`SET sql_mode = '${lax ? LAX_SQL_MODE : SQL_MODE}', time_zone = '${zone}'`);
  script.addList(table.insertHead, writes, (write) => table.tuple(write, zone), table.upsertTail);
  if (!isUsual) script.add(USUAL_SESSION);
  const written = isUsual ? table.mayBeCoerced : table.written.map(({ index }) => index);
  return readBack(script, table, writes, [...written, ...table.computed]);
}

async function readBack(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
  indexes: readonly number[],
): Promise<Mismatch[]> {
  if (indexes.length === 0) return [];
  const shape = narrowShape(table.shape, indexes);
  const sourceIndexes = shape.columns.map((column) => table.shape.columns.indexOf(column));
  await script.flush();
  const keys = writes.map(({ key }) => key);
  const rows = await readRows(script.connection, shape, table.schema, keys);
  const stored = new Map(rows.map((row) => [keyId(row.slice(0, shape.key.length)), row]));
  return writes.flatMap((write) => {
    const found = stored.get(keyId(write.key));
    const cells = cellsOf(write, sourceIndexes);
    const column = shape.columns.find((candidate, at) => {
      const index = sourceIndexes[at] as number;
      const value = cells[at] ?? null;
      if (!found) return true;
      // Only a generated cell can get this far with no exact value.
      if (value && unrepresentableCause(value)) return false;
      // The log has a virtual value as the writer's session saw it, which may not have been in UTC.
      if (write.streamed && table.computedInReadersZone.includes(index)) return false;
      return !sameValue(candidate, value, found[at] ?? null);
    });
    return column ? [{ write, column }] : [];
  });
}

function mismatchFault({ schema }: TableStatements, { column: { name } }: Mismatch): Fault {
  const target = findColumn(schema, name);
  if (!target?.generation)
    return rowFault(`The target's column '${name}' (${target?.type}) would round, cut or convert the value.`);
  return rowFault(
    `The target computes its column '${name}' as ${target.generation.expression}, which does not give the source's value.`,
    "Give that column the source's expression on the target, or make it a plain column there.",
  );
}

/** `cells` allows updates of only the changed cells. `lax` writes whole rows in a lax session. */
export type WriteStyle = 'cells' | 'whole' | 'lax';

/** Adds one table's writes to the transaction. Deletes go first, as they can only free unique values. */
export async function writeTable(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
  style: WriteStyle = 'whole',
): Promise<void> {
  const deletes: Write[] = [];
  let plain: Write[] = [];
  const lax: Write[] = [];
  for (const write of await withoutOutdated(script, table, writes)) {
    if (isRemoval(write)) deletes.push(write);
    else if (style === 'lax' || (table.enums.length > 0 && cellsOf(write, table.enums).includes(INVALID_ENUM)))
      lax.push(write);
    else plain.push(write);
  }
  if (table.writesInKeyOrder) plain = inKeyOrder(plain);
  deleteKeys(script, table, keysOf(table.integerKey ? inKeyOrder(deletes) : deletes));
  const { taken, left } = style === 'cells' ? addUpdates(script, table, plain) : { taken: [], left: plain };
  if (taken.length > 0) {
    const [mismatch] = await readBack(script, table, taken, [...table.mayBeCoerced, ...table.computed]);
    if (mismatch) throw mismatchFault(table, mismatch);
  }
  await upsert(script, table, left, false);
  await upsert(script, table, lax, true);
}

/** The order only saves the server work, so it does not matter that a very large number is rounded. */
function inKeyOrder(writes: Write[]): Write[] {
  const ranks = new Float64Array(writes.length);
  let isSorted = true;
  for (let at = 0; at < writes.length; at++) {
    ranks[at] = Number((writes[at] as Write).key[0]);
    if (at > 0 && (ranks[at] as number) < (ranks[at - 1] as number)) isSorted = false;
  }
  if (isSorted) return writes;
  const order = writes.map((_, at) => at).sort((a, b) => (ranks[a] as number) - (ranks[b] as number));
  return pick(writes, order);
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
  const rows = await readRows(
    script.connection,
    shape,
    table.schema,
    keys,
    ` AND ${quoteName(versionColumn.name)} > ${lowest}`,
  );
  if (rows.length === 0) return writes;
  const stamps = new Map(rows.map((row) => [keyId(row.slice(0, -1)), Number(row.at(-1))]));
  return writes.filter((write) => !write.streamed || write.version >= (stamps.get(keyId(write.key)) ?? 0));
}
