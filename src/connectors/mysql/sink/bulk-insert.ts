import { NULL_CELL, type PackedRows, skipCell, skipLength } from '../../../model/packed-rows.ts';
import type { Bytes } from '../../../model/value.ts';
import type { NewRows } from '../../../ports/sink.ts';
import type { Connection } from '../client/connection.ts';
import { Execution, PARAMETER_TYPES, runPrepared } from '../client/prepared-statement.ts';
import { quoteName } from '../client/sql.ts';
import { isPlainJson } from '../values/json-literal.ts';
import { PACKET_MARGIN_BYTES, type Script, WRITE_SILENCE_MS } from './script.ts';
import { rowFault, type TableStatements, type WrittenColumn } from './table-statements.ts';

// Inserts many new rows with one prepared statement. That costs the server about half as much as the same rows in SQL
// text, and less than LOAD DATA, which also turns errors into warnings. It takes only values that the server is sure to
// store as it would their literals. Any other value refuses the batch, which is then written as SQL text.

/** The server holds several hundred bytes for each placeholder. */
const MOST_PARAMETERS = 16_384;
const REFUSED = rowFault('The rows cannot be inserted in bulk.');

/** How one column's values are sent. */
interface Binding {
  readonly column: WrittenColumn;
  readonly placeholder: Bytes;
  readonly type: Bytes;
  /** Gives the parameter for a value, or null if there is none. Without it, the value itself is sent. */
  readonly convert?: (value: Bytes) => Bytes | null;
}

function bindingOf(column: WrittenColumn): Binding {
  const asText = { column, placeholder: '?', type: PARAMETER_TYPES.text };
  switch (column.source.kind) {
    case 'integer':
    case 'decimal':
    case 'date':
    case 'time':
    case 'datetime':
    case 'timestamp':
      return asText;
    case 'float':
    case 'double':
      return { ...asText, convert: (value) => (value === '-0' ? null : value) };
    case 'json':
      return { ...asText, convert: (value) => (isPlainJson(value) ? value : null) };
    case 'text':
    case 'binary':
    case 'geometry':
      return { ...asText, type: PARAMETER_TYPES.bytes };
    case 'bit':
    case 'year':
    case 'enum':
    case 'set':
      // As text, digits would be stored as a BIT's bytes, as the year 2000 for 0, or as a label that looks like them.
      return { ...asText, placeholder: 'CAST(? AS UNSIGNED)', convert: (value) => numberOf(column, value) };
  }
}

function numberOf({ source, literal }: WrittenColumn, value: Bytes): Bytes | null {
  if (source.kind === 'set' && value === '') return '0';
  const sql = literal(value);
  return /^\d+$/.test(sql) ? sql : null;
}

/** Rows that must be read back, or that a refusal could not take back, are written as SQL text. */
export const takesBulkInserts = ({ schema, written, mayBeCoerced, computed }: TableStatements): boolean =>
  schema.transactional && written.length > 0 && mayBeCoerced.length === 0 && computed.length === 0;

/** Inserts the rows in the script's transaction. Throws a row fault unless the server took them with no warning. */
export async function insertInBulk(script: Script, table: TableStatements, { rows, version }: NewRows): Promise<void> {
  const { connection } = script;
  const bindings = table.written.map(bindingOf).sort((a, b) => a.column.index - b.column.index);
  const names = [
    ...bindings.map(({ column }) => quoteName(column.target.name)),
    ...table.stamps.map(({ name }) => name),
  ];
  const head = `INSERT INTO ${quoteName(connection.wire.address.database)}.${table.name} (${names}) VALUES `;
  const tuple = `(${[...bindings.map(({ placeholder }) => placeholder), ...table.stamps.map(({ sqlOf }) => sqlOf({ version }))]})`;
  const packetBytes = connection.server.maxPacketBytes - PACKET_MARGIN_BYTES;
  // The estimate leaves room for rows that are twice as long as the average.
  const fitting = Math.min(
    MOST_PARAMETERS / names.length,
    packetBytes / 2 / Math.max(tuple.length, rows.bytes / rows.count),
  );
  const mostRows = 2 ** Math.floor(Math.log2(Math.max(1, fitting)));
  await script.flush();
  for (const { execution, count } of executionsOf(connection, rows, bindings, mostRows)) {
    const sql = head + tuple + `,${tuple}`.repeat(count - 1);
    if (Math.max(sql.length, execution.values.length) > packetBytes) throw REFUSED;
    const result = await runPrepared(connection, sql, execution, WRITE_SILENCE_MS);
    if (result?.affectedRows !== count || result.warnings > 0) throw REFUSED;
  }
}

/** A packed cell has the form of a parameter, so each run of cells that need no change is copied at once. */
function* executionsOf(connection: Connection, rows: PackedRows, bindings: readonly Binding[], mostRows: number) {
  const { cells, width } = rows;
  const types = bindings.map(({ type }) => type).join('');
  const byIndex = Array.from({ length: width }, (_, index) => bindings.find(({ column }) => column.index === index));
  let at = 0;
  for (let left = rows.count; left > 0; left -= mostRows) {
    const count = Math.min(left, mostRows);
    const execution = new Execution(connection, types.repeat(count));
    let runStart = at;
    for (let cell = 0, parameter = 0; cell < count * width; cell++) {
      const binding = byIndex[cell % width];
      const next = skipCell(cells, at);
      const isNull = cells[at] === NULL_CELL;
      if (!binding || isNull || binding.convert) {
        execution.values.copy(cells, runStart, at);
        runStart = next;
      }
      if (binding && isNull) {
        // The server would turn some NULLs into the next id or the present time.
        if (!binding.column.target.nullable) throw REFUSED;
        execution.setNull(parameter);
      } else if (binding?.convert) {
        const value = binding.convert(cells.toString('latin1', skipLength(cells, at), next));
        if (value === null) throw REFUSED;
        execution.values.add(value);
      }
      if (binding) parameter++;
      at = next;
    }
    execution.values.copy(cells, runStart, at);
    yield { execution, count };
  }
}
