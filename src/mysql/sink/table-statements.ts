import { commaIn } from '../../change/charset.ts';
import { Fault } from '../../change/fault.ts';
import type { StampColumns } from '../../change/settings.ts';
import type { Write } from '../../change/sink.ts';
import {
  type Column,
  findColumn,
  type KeyedShape,
  pick,
  type SchemaColumn,
  type TableSchema,
} from '../../change/table.ts';
import { type Bytes, type Row, unfitCause } from '../../change/value.ts';
import type { ServerFacts } from '../connection.ts';
import { exactText } from '../key-sql.ts';
import { quoteName } from '../sql.ts';
import { literalWriter } from '../values/literal.ts';

interface WrittenColumn {
  readonly index: number;
  readonly source: Column;
  readonly target: SchemaColumn;
  readonly literal: (value: Bytes) => Bytes;
}

/** The error that the upsert raises on purpose when it lands on a row with another key. */
export const GUARD_ERRNO = 1690;

/** The SQL for writing rows of one shape into one version of a target table. */
export class TableStatements {
  readonly shape: KeyedShape;
  readonly schema: TableSchema;
  readonly name: Bytes;
  /** The columns that both sides have, and that the target does not compute. */
  readonly written: readonly WrittenColumn[];
  /** Indexes of columns that the target might round, pad or convert without an error. */
  readonly doubtful: readonly number[];
  readonly enums: readonly number[];
  readonly versionColumn: SchemaColumn | undefined;
  readonly guardsByStamp: boolean;
  /** Neighbours share index pages. With a second unique index, log order avoids clashes and is worth more. */
  readonly writesInKeyOrder: boolean;
  readonly insertHead: Bytes;
  readonly upsertTail: Bytes;
  readonly #appliedTime: Bytes;

  constructor(
    shape: KeyedShape,
    schema: TableSchema,
    { stamp, guardsByStamp }: { stamp: StampColumns; guardsByStamp: boolean },
    server: ServerFacts,
  ) {
    this.guardsByStamp = guardsByStamp;
    this.shape = shape;
    this.schema = schema;
    this.name = quoteName(shape.name);
    const stampColumn = (name: string | null) =>
      name === null || shape.holdsStamps ? undefined : findColumn(schema, name);
    this.versionColumn = stampColumn(stamp.commitTime);
    const appliedColumn = stampColumn(stamp.appliedTime);
    const stamps = [this.versionColumn, appliedColumn].filter((column) => column !== undefined);
    this.written = shape.copied.flatMap((index) => {
      const source = shape.columns[index] as Column;
      const target = findColumn(schema, source.name);
      if (!target || target.generated || stamps.includes(target)) return [];
      return [{ index, source, target, literal: cellWriter(source, target, server) }];
    });
    this.doubtful = this.written.filter(({ source, target }) => mayCoerce(source, target)).map(({ index }) => index);
    this.enums = this.written.filter(({ source }) => source.kind === 'enum').map(({ index }) => index);
    this.writesInKeyOrder = schema.uniqueKeys.length === 1 && shape.columns[shape.key[0] ?? 0]?.kind === 'integer';
    const now = appliedColumn?.kind === 'integer' ? 'UNIX_TIMESTAMP(NOW(6))*1000000' : 'NOW(6)';
    this.#appliedTime = appliedColumn ? `,${now}` : '';
    const columns = [...this.written.map(({ target }) => target), ...stamps];
    this.insertHead = `INSERT INTO ${this.name} (${columns.map(({ name }) => quoteName(name)).join(',')}) VALUES `;
    this.upsertTail = upsertTail(shape, columns, server);
  }

  tuple(write: Write): Bytes {
    const row = write.row as Row;
    let sql = '';
    let separator = '(';
    for (const { index, target, literal } of this.written) {
      const value = row[index] as Bytes | null;
      // The server would turn some NULLs into the next id or the present time.
      if (value === null && !target.nullable) throw rowFault(`Column '${target.name}' cannot be null on the target.`);
      const unfit = value && unfitCause(value);
      if (unfit) throw rowFault(`Column '${target.name}' has no exact value: ${unfit}`);
      sql += separator + (value === null ? 'NULL' : literal(value));
      separator = ',';
    }
    return `${sql}${this.versionColumn ? `,${write.version}` : ''}${this.#appliedTime})`;
  }
}

export function rowFault(message: string): Fault {
  return new Fault({
    kind: 'row',
    code: 'row_rejected',
    message,
    next: 'Change the target so that it accepts the row.',
  });
}

/**
 * The server updates whichever row clashes on any unique index. The first assignment overflows, and so fails the
 * statement, unless that row has exactly our key.
 */
function upsertTail(shape: KeyedShape, columns: readonly SchemaColumn[], server: ServerFacts): Bytes {
  const aliased = server.flavor === 'mysql' && server.version >= 80019;
  const alias = shape.name.toLowerCase() === 'offered' ? 'offered_row' : 'offered';
  const stored = ({ name }: Column) => `${quoteName(shape.name)}.${quoteName(name)}`;
  const offered = ({ name }: Column) => (aliased ? `${alias}.${quoteName(name)}` : `VALUES(${quoteName(name)})`);
  const key = pick(shape.columns, shape.key);
  const isKey = (column: Column) => findColumn({ columns: key }, column.name) !== undefined;
  const isWritten = (column: Column) => findColumn({ columns }, column.name) !== undefined;
  const sameKey = key.map((column) => {
    // A key that the target computes is not among the aliased columns.
    const value = isWritten(column) ? offered(column) : `VALUES(${quoteName(column.name)})`;
    return column.kind === 'text'
      ? `${exactText(column, stored(column))}<=>${exactText(column, value)}`
      : `${stored(column)}<=>${value}`;
  });
  const carrier = columns.find(isKey) ?? (columns[0] as SchemaColumn);
  const kept =
    carrier.kind === 'bit' || carrier.kind === 'enum' || carrier.kind === 'set'
      ? `${stored(carrier)}+0`
      : stored(carrier);
  const guard = `${stored(carrier)}=IF(~0+(NOT(${sameKey.join(' AND ')})),${kept},NULL)`;
  // MySQL would pass an ENUM or SET on as text, which cannot tell every two values apart.
  const assigned = (column: Column) =>
    column.labels.length > 0 ? `CAST(${offered(column)} AS UNSIGNED)` : offered(column);
  const updates = columns.filter((column) => !isKey(column)).map((column) => `${stored(column)}=${assigned(column)}`);
  return `${aliased ? ` AS ${alias}` : ''} ON DUPLICATE KEY UPDATE ${[guard, ...updates].join(',')}`;
}

/** An ENUM or SET goes by number where it can, since the target's collation may call two labels equal. */
function cellWriter(source: Column, target: Column, server: ServerFacts): (value: Bytes) => Bytes {
  const literal = literalWriter(source, server);
  if (target.labels.length === 0 || source.kind !== target.kind || source.charset !== target.charset) return literal;
  const indexes = new Map(target.labels.map((label, at) => [label, at]));
  const comma = commaIn(source.charset);
  return (value) => {
    const members = (source.kind === 'enum' ? [value] : value.split(comma)).map((label) => indexes.get(label) ?? -1);
    if (value === '' || members.includes(-1)) return literal(value);
    return String(
      source.kind === 'enum' ? (members[0] ?? 0) + 1 : members.reduce((bits, at) => bits | (1n << BigInt(at)), 0n),
    );
  };
}

/** Strict mode refuses most misfits, but rounds fractions, trims spaces and pads bytes in silence. */
function mayCoerce(source: Column, target: SchemaColumn): boolean {
  if (source.kind !== target.kind || source.charset !== target.charset) return true;
  switch (source.kind) {
    case 'float':
    case 'double':
      return target.type.includes('(');
    case 'text':
      return target.maxBytes < source.maxBytes || (target.padded && !source.padded);
    case 'binary':
      return target.padded && (!source.padded || target.maxBytes !== source.maxBytes);
    case 'enum':
    case 'set':
      return source.labels.some((label, index) => label !== target.labels[index]);
    default:
      return target.scale < source.scale;
  }
}
