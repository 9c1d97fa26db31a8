import type { Key } from '../../../model/key.ts';
import { type ColumnKind, pick, type UniqueKey } from '../../../model/table.ts';
import { type Bytes, rowBytes, type Value } from '../../../model/value.ts';
import { cellsOf, type Write } from '../../../ports/sink.ts';
import { quoteName } from '../client/sql.ts';
import { keyConditions } from '../rows/key-sql.ts';
import { writeConditions } from './conditions.ts';
import type { Script } from './script.ts';
import type { TableStatements, WrittenColumn } from './table-statements.ts';

/** An UPDATE costs the server about as much as this many bytes of rows in an upsert, as `rowBytes` counts them. */
const STATEMENT_BYTES = 2048;
/** The server tries a CASE's branches in turn for each row, so the list stays short. */
const CASE_ROWS = 100;
const CASE_BYTES = 256 * 1024;
/** This many neighbours with the same values get a statement of their own. */
const SHORTEST_ALIKE = 30;

/** A CASE converts its branches to one type. For these kinds, that changes no value. */
const CASE_KINDS: readonly ColumnKind[] = [
  'integer',
  'decimal',
  'text',
  'binary',
  'date',
  'time',
  'datetime',
  'timestamp',
];
const CASE_KEY_KINDS: readonly ColumnKind[] = ['integer', 'text', 'binary'];

interface Assignment {
  readonly name: Bytes;
  /** Whether the rows of one statement may have different values. */
  readonly mayVary: boolean;
  /** Its place in an update's `values`. */
  readonly at: number;
  sqlOf(value: Value): Bytes;
}

interface Update {
  readonly write: Write;
  /** The cells to set, and then the SQL of each stamp. */
  readonly values: readonly Value[];
}

/**
 * Adds UPDATEs that set only the changed cells, for the writes where that is allowed and cheaper than an upsert. Returns
 * the writes that it took, and the others in their order. The script fails with `ROWS_MISSING` if the target lacks one of their rows.
 */
export function addUpdates(
  script: Script,
  table: TableStatements,
  writes: readonly Write[],
): { taken: Write[]; left: readonly Write[] } {
  const taken: Write[] = [];
  if (!table.mayUpdate) return { taken, left: writes };
  const passedOver = new Set<Write>();
  for (const [changed, some] of Map.groupBy(writes, (write) => write.changed)) {
    if (!changed) continue;
    const columns = table.written.filter(
      ({ index, target }) => target.updatesItself || (changed.includes(index) && !table.shape.key.includes(index)),
    );
    // Rows that pass a unique value on must be written in the log's order.
    if (columns.length === 0 || columns.some(({ index }) => table.uniqueColumns.includes(index))) {
      for (const write of some) passedOver.add(write);
      continue;
    }
    const key = caseKey(table);
    const assignments = assignmentsFor(table, columns, key !== null);
    const indexes = columns.map(({ index }) => index);
    const updates = some.map((write): Update => {
      const values = cellsOf(write, indexes);
      for (const { sqlOf } of table.stamps) values.push(sqlOf(write));
      return { write, values };
    });
    const fixed = assignments.filter(({ mayVary }) => !mayVary).map(({ at }) => at);
    const idOf = ({ values }: Update) => JSON.stringify(pick(values, fixed));
    for (const group of fixed.length > 0 ? Map.groupBy(updates, idOf).values() : [updates]) {
      if (isWorthAStatement(group, columns.length)) {
        addGroup(script, table, assignments, key, group);
        for (const { write } of group) taken.push(write);
      } else for (const { write } of group) passedOver.add(write);
    }
  }
  return { taken, left: writes.filter((write) => !write.changed || passedOver.has(write)) };
}

function isWorthAStatement(updates: readonly Update[], cells: number): boolean {
  let savedBytes = 0;
  for (const { write, values } of updates) {
    savedBytes += (write.encoded?.afterBytes ?? rowBytes(write.row)) - rowBytes(values.slice(0, cells));
    if (savedBytes >= STATEMENT_BYTES) return true;
  }
  return false;
}

/** The key column that a CASE can tell rows apart by. Null if there is none. */
function caseKey({ shape, schema, written }: TableStatements): WrittenColumn | null {
  const key = shape.key.length === 1 ? written.find(({ index }) => index === shape.key[0]) : undefined;
  if (!key || !CASE_KEY_KINDS.includes(key.source.kind) || key.target.subtype !== null) return null;
  // A CASE compares by collation. Under an index on a prefix, two rows can have keys that it calls equal.
  const isWhole = ({ parts }: UniqueKey) => parts.every(({ column, prefix }) => column === key.target.name && !prefix);
  return schema.uniqueKeys.some(isWhole) ? key : null;
}

function assignmentsFor(table: TableStatements, columns: readonly WrittenColumn[], hasCase: boolean): Assignment[] {
  const cells = columns.map((column, at): Assignment => {
    const { index, source, target } = column;
    const isPlain = CASE_KINDS.includes(source.kind) && target.subtype === null && !table.mayBeCoerced.includes(index);
    return {
      name: quoteName(target.name),
      mayVary: hasCase && isPlain,
      at,
      sqlOf: (value) => table.cell(column, value),
    };
  });
  const stamps = table.stamps.map(({ name }, at) => ({ name, mayVary: hasCase, at: cells.length + at, sqlOf: String }));
  return [...cells, ...stamps];
}

/** The rows agree in every assignment that may not vary. */
function addGroup(
  script: Script,
  table: TableStatements,
  assignments: readonly Assignment[],
  key: WrittenColumn | null,
  updates: readonly Update[],
): void {
  const { server } = script.connection;
  const head = (settings: readonly Bytes[]) => `UPDATE ${table.byKey} SET ${settings.join(',')} WHERE `;
  const mixed: Update[] = [];
  // One statement of the source often gives many rows the same values.
  for (let start = 0, end = 1; start < updates.length; start = end++) {
    const first = updates[start] as Update;
    while (end < updates.length && areAlike(first, updates[end] as Update)) end++;
    if (end - start < Math.min(SHORTEST_ALIKE, updates.length)) {
      for (let at = start; at < end; at++) mixed.push(updates[at] as Update);
      continue;
    }
    const sameForAll = head(constants(assignments, first));
    for (const { sql, rows } of writeConditions(table, keysIn(updates, start, end), server))
      script.add(sameForAll + sql, rows);
  }
  if (!key || mixed.length === 0) return;
  const varying = assignments.filter(({ mayVary }) => mayVary);
  const fixed = constants(
    assignments.filter(({ mayVary }) => !mayVary),
    mixed[0] as Update,
  );
  const keyName = quoteName(key.target.name);
  for (let start = 0, end = 0; start < mixed.length; start = end) {
    const cases = varying.map(({ name }) => `${name}=CASE ${keyName}`);
    for (let bytes = 0; end < mixed.length && end - start < CASE_ROWS; end++) {
      const { write, values } = mixed[end] as Update;
      for (const { at } of varying) bytes += values[at]?.length ?? 0;
      if (end > start && bytes > CASE_BYTES) break;
      const when = ` WHEN ${table.cell(key, write.key[0] as Value)} THEN `;
      for (let place = 0; place < varying.length; place++) {
        const { at, sqlOf } = varying[place] as Assignment;
        cases[place] += when + sqlOf(values[at] as Value);
      }
    }
    const [condition] = keyConditions(table.shape, keysIn(mixed, start, end), server);
    script.add(head([...fixed, ...cases.map((sql) => `${sql} END`)]) + condition, end - start);
  }
}

const keysIn = (updates: readonly Update[], start: number, end: number): Key[] =>
  updates.slice(start, end).map(({ write }) => write.key);

function areAlike({ values }: Update, other: Update): boolean {
  for (let at = 0; at < values.length; at++) if (values[at] !== other.values[at]) return false;
  return true;
}

const constants = (assignments: readonly Assignment[], { values }: Update): Bytes[] =>
  assignments.map(({ name, at, sqlOf }) => `${name}=${sqlOf(values[at] as Value)}`);
