import { commaIn, FOREIGN_TEXT } from '../../../model/charset.ts';
import { Fault } from '../../../model/fault.ts';
import type { StampColumns } from '../../../model/settings.ts';
import {
  type Column,
  columnIndex,
  findColumn,
  type KeyedShape,
  pick,
  type SchemaColumn,
  type TableSchema,
} from '../../../model/table.ts';
import { type Bytes, INVALID_ENUM, type Row, unrepresentableCause, type Value } from '../../../model/value.ts';
import type { Write } from '../../../ports/sink.ts';
import type { ServerFacts } from '../client/connection.ts';
import { quoteName } from '../client/sql.ts';
import { exactText, tableByKey } from '../rows/key-sql.ts';
import { hidesLabels } from '../schema/labels.ts';
import { literalWriter } from '../values/literal.ts';
import { TimeZones, UTC } from './time-zones.ts';

export interface WrittenColumn {
  readonly index: number;
  readonly source: Column;
  readonly target: SchemaColumn;
  readonly literal: (value: Bytes) => Bytes;
}

/** A column that Tandem fills by itself. */
interface Stamp {
  readonly name: Bytes;
  sqlOf(write: Pick<Write, 'version'>): Bytes;
}

/** The error that the upsert raises on purpose when it lands on a row with another key. */
export const GUARD_ERRNO = 1690;

/** The SQL for writing rows of one shape into one version of a target table. A `DefinitionProof` must go with it. */
export class TableStatements {
  readonly shape: KeyedShape;
  readonly schema: TableSchema;
  readonly name: Bytes;
  /** The name, with a hint. Going by outdated statistics, the server would scan the table for every statement. */
  readonly byKey: Bytes;
  /** The columns that both sides have, and that the target does not compute. */
  readonly written: readonly WrittenColumn[];
  /** Indexes of columns that the target might round, pad or convert without an error. */
  readonly mayBeCoerced: readonly number[];
  /** Indexes of columns that the target computes, and that must come out as the source's. */
  readonly computed: readonly number[];
  /** The `computed` columns that are evaluated at each read, in the reader's time zone. */
  readonly computedInReadersZone: readonly number[];
  /** Null unless a stored `computed` column depends on the writer's time zone. */
  readonly zones: TimeZones | null;
  readonly enums: readonly number[];
  readonly versionColumn: SchemaColumn | undefined;
  readonly guardsByStamp: boolean;
  /** Key order keeps writes on nearby index pages. With a second unique index, log order is kept to avoid clashes. */
  readonly writesInKeyOrder: boolean;
  /** Whether a row can be found by its key and given only some of its cells. */
  readonly mayUpdate: boolean;
  /** Indexes of the columns that the target has in a unique index. */
  readonly uniqueColumns: readonly number[];
  /** The target's key column, if that is the whole key and an integer on both sides. */
  readonly integerKey: SchemaColumn | null;
  readonly stamps: readonly Stamp[];
  readonly insertHead: Bytes;
  readonly upsertTail: Bytes;
  /** Gives the statements for other rows of the same table. */
  readonly forShape: (shape: KeyedShape) => TableStatements;

  constructor(
    shape: KeyedShape,
    schema: TableSchema,
    { stamp, guardsByStamp }: { stamp: StampColumns; guardsByStamp: boolean },
    server: ServerFacts,
  ) {
    this.forShape = (other) => new TableStatements(other, schema, { stamp, guardsByStamp }, server);
    this.guardsByStamp = guardsByStamp;
    this.shape = shape;
    this.schema = schema;
    this.name = quoteName(shape.name);
    this.byKey = tableByKey(shape, schema);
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
    this.mayBeCoerced = this.written
      .filter(({ source, target }) => mayCoerce(source, target))
      .map(({ index }) => index);
    const generationAt = (index: number) => findColumn(schema, shape.columns[index]?.name ?? '')?.generation;
    this.computed = shape.copied.filter((index) => (generationAt(index)?.dependsOn ?? 'anything') !== 'anything');
    const zoned = this.computed.filter((index) => generationAt(index)?.dependsOn === 'time_zone');
    this.computedInReadersZone = zoned.filter((index) => !generationAt(index)?.stored);
    this.zones = zoned.length > this.computedInReadersZone.length ? new TimeZones(server) : null;
    this.enums = this.written.filter(({ source }) => source.kind === 'enum').map(({ index }) => index);
    this.writesInKeyOrder = schema.uniqueKeys.length === 1 && shape.columns[shape.key[0] ?? 0]?.kind === 'integer';
    const isExact = (at: number) => this.written.some(({ index }) => index === at) && !this.mayBeCoerced.includes(at);
    this.mayUpdate = this.zones === null && shape.key.every(isExact);
    this.uniqueColumns = schema.uniqueKeys.flatMap(({ parts }) =>
      parts.map(({ column }) => columnIndex(shape, column ?? '')),
    );
    const key = shape.key.length === 1 ? this.written.find(({ index }) => index === shape.key[0]) : undefined;
    this.integerKey = key?.source.kind === 'integer' && key.target.kind === 'integer' ? key.target : null;
    this.stamps = stamps.map((column) => ({
      name: quoteName(column.name),
      sqlOf: ({ version }) => (column === appliedColumn ? presentTime(column) : `${version}`),
    }));
    const columns = [...this.written.map(({ target }) => target), ...stamps];
    this.insertHead = `INSERT INTO ${this.name} (${columns.map(({ name }) => quoteName(name)).join(',')}) VALUES `;
    this.upsertTail = upsertTail(shape, schema, columns, server);
  }

  /** `zone` is that of the session which will run the statement. */
  tuple(write: Write, zone: Bytes = UTC): Bytes {
    const row = write.row as Row;
    let sql = '';
    let separator = '(';
    for (const column of this.written) {
      sql += separator + this.cell(column, row[column.index] as Value, zone);
      separator = ',';
    }
    for (const { sqlOf } of this.stamps) sql += `,${sqlOf(write)}`;
    return `${sql})`;
  }

  cell({ target, literal }: WrittenColumn, value: Value, zone: Bytes = UTC): Bytes {
    if (value === null) {
      // The server would turn some NULLs into the next id or the present time.
      if (!target.nullable) throw rowFault(`Column '${target.name}' cannot be null on the target.`);
      return 'NULL';
    }
    const cause = unrepresentableCause(value);
    if (cause) throw rowFault(`Column '${target.name}' has no exact value: ${cause}`);
    if (zone === UTC || target.kind !== 'timestamp' || value.startsWith('0000')) return literal(value);
    return `CONVERT_TZ(${literal(value)},'${UTC}','${zone}')`;
  }
}

/** SQL for the current time, which gives the same value in every session time zone. */
function presentTime({ kind }: Column): Bytes {
  if (kind === 'integer') return 'UNIX_TIMESTAMP(NOW(6))*1000000';
  return kind === 'timestamp' ? 'NOW(6)' : 'UTC_TIMESTAMP(6)';
}

export function rowFault(message: string, next = 'Change the target so that it accepts the row.'): Fault {
  return new Fault({
    kind: 'row',
    code: 'row_rejected',
    message,
    next,
  });
}

/**
 * ON DUPLICATE KEY UPDATE changes whichever row clashes on any unique index. So the first assignment overflows, and
 * fails the statement, unless that row has exactly our key. An integer key with no other unique index needs no guard.
 */
function upsertTail(
  shape: KeyedShape,
  schema: TableSchema,
  columns: readonly SchemaColumn[],
  server: ServerFacts,
): Bytes {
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
    return column.kind === 'text' || column.kind === 'enum' || column.kind === 'set'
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
  // The server would set a key column with ON UPDATE to the present time, unless the statement assigns it.
  const held = columns.filter((column) => isKey(column) && column.updatesItself);
  updates.push(...held.map((column) => `${stored(column)}=${stored(column)}`));
  const isExact = (column: Column) => column.kind === 'integer' && findColumn(schema, column.name)?.kind === 'integer';
  const needsGuard = updates.length === 0 || schema.uniqueKeys.length > 1 || !key.every(isExact);
  return `${aliased ? ` AS ${alias}` : ''} ON DUPLICATE KEY UPDATE ${(needsGuard ? [guard, ...updates] : updates).join(',')}`;
}

/** Writes an ENUM or SET by number where it can, because the target's collation may treat two labels as equal. */
function cellWriter(source: Column, target: SchemaColumn, server: ServerFacts): (value: Bytes) => Bytes {
  const literal = literalWriter(source, server);
  if (target.labels.length === 0 || source.kind !== target.kind || source.charset !== target.charset) return literal;
  const indexes = new Map(target.labels.map((label, at) => [label, at]));
  const comma = commaIn(source.charset);
  return (value) => {
    const members = (source.kind === 'enum' ? [value] : value.split(comma)).map((label) => indexes.get(label) ?? -1);
    if (value === '' || value === INVALID_ENUM) return literal(value);
    if (members.includes(-1)) {
      if (value[0] === FOREIGN_TEXT || hidesLabels(target.type, target.charset)) return literal(value);
      // As text, the value could match another label by collation, or be read as an index if it is a number.
      throw rowFault(`The target's column '${target.name}' (${target.type}) has no such label.`);
    }
    return String(
      source.kind === 'enum' ? (members[0] ?? 0) + 1 : members.reduce((bits, at) => bits | (1n << BigInt(at)), 0n),
    );
  };
}

/** Strict mode refuses most values that do not fit, but silently rounds fractions, trims spaces and pads bytes. */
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
      // The definition check cannot verify labels that SHOW CREATE TABLE hides.
      return (
        hidesLabels(target.type, target.charset) || source.labels.some((label, index) => label !== target.labels[index])
      );
    default:
      return target.scale < source.scale;
  }
}
