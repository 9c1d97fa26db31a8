import { Fault } from '../../../model/fault.ts';
import type { Column, TableShape } from '../../../model/table.ts';
import { type Bytes, utf8Text } from '../../../model/value.ts';
import { ByteReader, type CellReader, Damage, damageFault } from './cells/byte-reader.ts';
import { COLUMN_TYPES, type ColumnFacts, OLD_TEMPORAL_TYPES } from './cells/column-types.ts';

export interface Dialect {
  readonly flavor: 'mariadb' | 'mysql';
  /** Of the server that wrote the log: 8.0.21 is 80021. */
  readonly version: number;
  /** The name that information_schema gives. */
  charsetOf(collationId: number): string | undefined;
}

export interface TableMap {
  readonly shape: TableShape;
  /** One for each column. */
  readonly readers: readonly CellReader[];
  /** Each column's `size`. Null if one has none, and the table's changes are then decoded at once. */
  readonly sizes: Int8Array | null;
}

export const MAX_COLUMNS = 4096;

/** The lists that follow the columns' types, by their tags. */
const LIST = {
  signedness: 1,
  usualCharset: 2,
  charsets: 3,
  names: 4,
  setLabels: 5,
  enumLabels: 6,
  primaryKey: 8,
  prefixedPrimaryKey: 9,
  usualLabelCharset: 10,
  labelCharsets: 11,
  vectorDimensions: 13,
} as const;

type Lists = ReadonlyMap<number, ByteReader>;

/** `body` is the event without its header and checksum. */
export function peekTableMap(body: Buffer): { tableId: number; database: string; table: string } {
  try {
    return readHead(new ByteReader(body));
  } catch (error) {
    throw damageFault(error, 'a table map');
  }
}

function readHead(cursor: ByteReader): ReturnType<typeof peekTableMap> {
  const tableId = cursor.littleEndian(6);
  cursor.take(2);
  return { tableId, database: readName(cursor), table: readName(cursor) };
}

function readName(cursor: ByteReader): string {
  const start = cursor.take(cursor.byte());
  const end = cursor.at;
  if (cursor.byte() !== 0) throw new Damage('it holds a malformed name');
  return cursor.buffer.toString('utf8', start, end);
}

/** Builds a table's cell readers from the table map alone, so that rows are never decoded with a later schema. */
export function parseTableMap(body: Buffer, name: string, dialect: Dialect): TableMap {
  try {
    return readMap(new ByteReader(body), name, dialect);
  } catch (error) {
    throw damageFault(error, `a map of table ${name}`);
  }
}

function readMap(cursor: ByteReader, table: string, dialect: Dialect): TableMap {
  readHead(cursor);
  const types = cursor.subarray(cursor.packed());
  const sizes = new ByteReader(cursor.subarray(cursor.packed()));
  cursor.take(Math.ceil(types.length / 8));
  const lists = new Map<number, ByteReader>();
  while (!cursor.done) lists.set(cursor.byte(), new ByteReader(cursor.subarray(cursor.packed())));
  const names = lists.get(LIST.names);
  if (!names) throw metadataMissing(table);

  const facts = columnFacts(lists, sizes, table, dialect);
  const columns: Column[] = [];
  const readers: CellReader[] = [];
  const cellSizes: number[] = [];
  for (const type of types) {
    const name = utf8Text(names.bytes(names.packed()));
    if (dialect.flavor === 'mariadb' && OLD_TEMPORAL_TYPES.includes(type)) throw oldTemporal(table, name);
    const describe = COLUMN_TYPES[type];
    if (!describe) throw unknownType(table, name, type);
    const { kind, charset = null, maxBytes = 0, scale = 0, padded = false, labels = [], read, size } = describe(facts);
    columns.push({ name, kind, charset, maxBytes, scale, padded, labels });
    readers.push(read);
    if (size !== null) cellSizes.push(size);
  }
  // A leftover entry means that the lists and the columns are out of step.
  const counted = [LIST.signedness, LIST.charsets, LIST.names, LIST.setLabels, LIST.enumLabels, LIST.labelCharsets];
  if (
    columns.length === 0 ||
    columns.length > MAX_COLUMNS ||
    !sizes.done ||
    counted.some((tag) => lists.get(tag)?.done === false)
  ) {
    throw new Damage('its lists do not match its columns');
  }
  const shape = { name: table, columns, primaryKey: readPrimaryKey(lists, columns) };
  return { shape, readers, sizes: cellSizes.length === columns.length ? Int8Array.from(cellSizes) : null };
}

function columnFacts(lists: Lists, sizes: ByteReader, table: string, dialect: Dialect): ColumnFacts {
  const list = (tag: number): ByteReader => {
    const found = lists.get(tag);
    if (!found) throw new Damage('it lacks a list that its columns need');
    return found;
  };

  /** Collations come either as one for each column, or as a default followed by (column, collation) exceptions. */
  function charsets(usualTag: number, eachTag: number): () => string {
    const exceptions = new Map<number, number>();
    const compact = lists.get(usualTag);
    const usual = compact?.packed();
    while (compact && !compact.done) exceptions.set(compact.packed(), compact.packed());
    let place = 0;
    return () => {
      const collationId = exceptions.get(place++) ?? usual ?? list(eachTag).packed();
      const charset = dialect.charsetOf(collationId);
      if (charset === undefined) throw unknownCollation(table, collationId);
      return charset === 'utf8' ? 'utf8mb3' : charset;
    };
  }

  let signs = 0;
  let signsRead = 0;
  return {
    flavor: dialect.flavor,
    version: dialect.version,
    sizes,
    unsigned() {
      signs = signsRead++ % 8 === 0 ? list(LIST.signedness).byte() : signs << 1;
      return (signs & 0x80) !== 0;
    },
    charset: charsets(LIST.usualCharset, LIST.charsets),
    labelCharset: charsets(LIST.usualLabelCharset, LIST.labelCharsets),
    labels(kind) {
      const cursor = list(kind === 'enum' ? LIST.enumLabels : LIST.setLabels);
      const labels: Bytes[] = [];
      for (let left = cursor.packed(); left > 0; left--) labels.push(cursor.bytes(cursor.packed()));
      return labels;
    },
    vectorDimensions: () => list(LIST.vectorDimensions).packed(),
  };
}

function readPrimaryKey(lists: Lists, columns: readonly Column[]): string[] {
  const prefixed = lists.get(LIST.prefixedPrimaryKey);
  const cursor = prefixed ?? lists.get(LIST.primaryKey);
  const names: string[] = [];
  while (cursor && !cursor.done) {
    const column = columns[cursor.packed()];
    if (!column) throw new Damage('its primary key has a column that the table lacks');
    names.push(column.name);
    prefixed?.packed();
  }
  return names;
}

const metadataMissing = (table: string) =>
  new Fault({
    kind: 'gap',
    code: 'row_metadata_missing',
    message: `A change to table ${table} was logged without its column names, so it cannot be read safely.`,
    next: "Run SET GLOBAL binlog_row_metadata = FULL on the source and put that in the server's config.",
    recovery: 'resync',
  });

const oldTemporal = (table: string, column: string) =>
  new Fault({
    kind: 'gap',
    code: 'old_temporal_format',
    message: `Column ${column} of table ${table} is in MariaDB's old time format, whose precision the binlog leaves out.`,
    next: `With mysql56_temporal_format = ON, rebuild ${table} on the source with ALTER TABLE … FORCE.`,
    recovery: 'resync',
  });

const unknownType = (table: string, column: string, type: number) =>
  new Fault({
    kind: 'gap',
    code: 'column_type_unknown',
    message: `Column ${column} of table ${table} has binlog type ${type}, which Tandem cannot read.`,
    next: `Leave ${table} out of the pipeline's tables and run \`tandem reload\`. Or change the column's type.`,
    recovery: 'resync',
  });

const unknownCollation = (table: string, collationId: number) =>
  new Fault({
    kind: 'gap',
    code: 'collation_unknown',
    message: `A column of table ${table} was logged with collation ${collationId}, which the source does not list.`,
    next: 'Give the column a collation that SHOW COLLATION lists.',
    recovery: 'resync',
  });
