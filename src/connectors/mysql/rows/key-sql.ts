import { commaIn, decodeText, FOREIGN_TEXT } from '../../../model/charset.ts';
import type { Key } from '../../../model/key.ts';
import { type Column, findColumn, type KeyedShape, pick, type TableSchema } from '../../../model/table.ts';
import { type Bytes, INVALID_ENUM, type Row, type Value } from '../../../model/value.ts';
import { chunks } from '../../../runtime/waiting.ts';
import type { ServerFacts } from '../client/connection.ts';
import { quoteBytes, quoteName } from '../client/sql.ts';
import { literalWriter } from '../values/literal.ts';
import { startsWithEmptyLabel } from '../values/select.ts';

const LIST_LENGTH = 2000;
/** The server tests each row that it finds against every OR branch, so these lists stay short. */
const ALTERNATIVES = 100;

/** SQL for a text column's bytes in `column.charset`, so that no collation affects a comparison. */
export const exactText = (column: Column, reference: Bytes): Bytes =>
  `CAST(CONVERT(${reference} USING ${column.charset}) AS BINARY)`;

export const keysPerCondition = (shape: KeyedShape): number => (shape.key.length === 1 ? LIST_LENGTH : ALTERNATIVES);

export const fitsOneCondition = (shape: KeyedShape, keys: readonly Key[]): boolean =>
  keys.length <= keysPerCondition(shape);

/**
 * The table, for a statement that finds rows by key. Outdated statistics would make the server scan the table, so the
 * primary key's index is named. Any other index can be hidden from the optimizer, and naming it is then an error.
 */
export function tableByKey(shape: KeyedShape, schema: TableSchema | undefined): Bytes {
  const primary = schema?.primaryKey.map((name) => name.toLowerCase()) ?? [];
  const isPrimary =
    primary.length === shape.key.length &&
    pick(shape.columns, shape.key).every(({ name }) => primary.includes(name.toLowerCase()));
  return `${quoteName(shape.name)}${isPrimary ? ' FORCE INDEX (PRIMARY)' : ''}`;
}

/**
 * A condition that is always true, for a statement that names only the key's columns. Despite the hint of `tableByKey`,
 * a server may scan an index that holds every column that is named, so this names another.
 */
export function beyondKey(schema: TableSchema | undefined): Bytes {
  const other = schema?.columns.find(({ name, generated }) => !generated && !schema.primaryKey.includes(name));
  return other && !schema?.unreadable ? `(TRUE OR ${quoteName(other.name)} IS NULL)` : 'TRUE';
}

/** Conditions that together find the rows with exactly these keys, through the key's index. */
export function* keyConditions(shape: KeyedShape, keys: readonly Key[], server: ServerFacts): Generator<Bytes> {
  const columns = pick(shape.columns, shape.key);
  for (const some of chunks(keys, keysPerCondition(shape))) {
    yield tupleCondition(columns, some, server, true);
  }
}

/** Finds rows that equal one of the tuples: byte for byte if `exact`, else by the server's collation. */
export function tupleCondition(
  columns: readonly Column[],
  tuples: readonly Row[],
  server: ServerFacts,
  exact = false,
): Bytes {
  const tests = columns.map((column) => {
    const name = quoteName(column.name);
    const literal = literalWriter(column, server);
    const among = (values: readonly Bytes[], format: (value: Bytes) => Bytes) => `IN (${values.map(format).join(',')})`;
    const asBytes = (value: Bytes) => `_binary${quoteBytes(value)}`;
    return (values: readonly Value[]): Bytes => {
      const present = values.filter((value) => value !== null);
      if (present.length === 0) return 'FALSE';
      if (exact && (column.kind === 'enum' || column.kind === 'set')) return labelCondition(column, present, literal);
      if (!exact || column.kind !== 'text') return `${name} ${among(present, literal)}`;
      const native = present.filter((value) => value[0] !== FOREIGN_TEXT);
      const equal = `${name} ${among(native, literal)} AND ${exactText(column, name)} ${among(native, asBytes)}`;
      if (native.length === present.length) return equal;
      // Only a column in another charset can hold these values. Comparing them with this charset is an error.
      const foreign = present.filter((value) => value[0] === FOREIGN_TEXT).map((value) => value.slice(1));
      const unicode = `CAST(CONVERT(${name} USING utf8mb4) AS BINARY) ${among(foreign, asBytes)}`;
      return `(${native.length > 0 ? `${equal} OR ` : ''}CHARSET(${name}) <> '${column.charset}' AND ${unicode})`;
    };
  });
  const [only] = tests;
  if (only && tests.length === 1) return `(${only(tuples.map((tuple) => tuple[0] ?? null))})`;
  return `(${tuples.map((tuple) => tests.map((test, index) => test([tuple[index] ?? null])).join(' AND ')).join(' OR ')})`;
}

const LOOSELY = new Intl.Collator('en', { sensitivity: 'base' });
const alikeLabels = new WeakMap<readonly Bytes[], boolean>();

/** Whether a collation may call two of the labels equal. Only a lax session can define such a column. */
function hasAlikeLabels({ labels, charset }: Column): boolean {
  let found = alikeLabels.get(labels);
  if (found === undefined) {
    const texts = labels.map((label) => decodeText(label, charset) ?? label).sort(LOOSELY.compare);
    found = texts.some((text, at) => at > 0 && LOOSELY.compare(text, texts[at - 1] ?? '') === 0);
    alikeLabels.set(labels, found);
  }
  return found;
}

/** Matches exactly these ENUM or SET values by their text, which does not depend on the order of the labels. */
function labelCondition(column: Column, values: readonly Bytes[], literal: (value: Bytes) => Bytes): Bytes {
  const name = quoteName(column.name);
  // The text shows no sign of an ENUM's error value, nor of an empty label at the start of a SET.
  const isUsual = (value: Bytes) =>
    value !== '' && value !== INVALID_ENUM && !value.startsWith(commaIn(column.charset));
  const [usual, odd] = [values.filter(isUsual), values.filter((value) => !isUsual(value))];
  const tests = odd.map((value) => {
    const hasEmptyLabel = column.labels.includes('');
    if (value === INVALID_ENUM) return `${name} = 0`;
    if (value === '' && !hasEmptyLabel) return `${name} = ''`;
    if (column.kind === 'enum') return `${name} = '' AND ${name} + 0 > 0`;
    const text = value.slice(commaIn(column.charset).length);
    return `${exactText(column, name)} = _binary${quoteBytes(text)} AND ${value === '' ? 'NOT ' : ''}${startsWithEmptyLabel(name)}`;
  });
  if (usual.length > 0) {
    const bytes = usual.map((value) => `CONVERT(CONVERT(${literal(value)} USING ${column.charset}) USING binary)`);
    // An index would find only the first of the labels that its collation calls equal.
    const indexed = hasAlikeLabels(column) ? '' : `${name} IN (${usual.map(literal).join(',')}) AND `;
    const whole = column.kind === 'set' && column.labels.includes('') ? ` AND NOT ${startsWithEmptyLabel(name)}` : '';
    tests.push(`${indexed}${exactText(column, name)} IN (${bytes.join(',')})${whole}`);
  }
  return `(${tests.join(' OR ')})`;
}

/** `WHERE … ORDER BY …` for the rows after a key, in the order of the server that `schema` describes. */
export function scanTail(
  shape: KeyedShape,
  schema: TableSchema | undefined,
  after: Key | null,
  server: ServerFacts,
  filter: Bytes = 'TRUE',
): Bytes {
  const columns = pick(shape.columns, shape.key);
  const order = `ORDER BY ${columns.map(({ name }) => quoteName(name)).join(',')}`;
  if (after === null) return `WHERE ${filter} ${order}`;
  const later = columns.reduceRight((rest, column, index) => {
    const name = quoteName(column.name);
    const value = orderLiteral(
      column,
      (schema && findColumn(schema, column.name)) ?? column,
      after[index] ?? null,
      server,
    );
    return rest ? `(${name} > ${value} OR ${name} = ${value} AND ${rest})` : `${name} > ${value}`;
  }, '');
  return `WHERE ${filter} AND ${later} ${order}`;
}

/** ENUM and SET sort by number but compare with text as text, so their cursor must be the number. */
export function orderLiteral(column: Column, stored: Column, value: Value, server: ServerFacts): Bytes {
  if (value === null) return 'NULL';
  if (stored.kind === 'enum') return String(stored.labels.indexOf(value) + 1);
  if (stored.kind !== 'set') return literalWriter(column, server)(value);
  const members = value === '' ? [] : value.split(commaIn(stored.charset));
  return String(
    stored.labels.reduce((bits, label, bit) => (members.includes(label) ? bits | (1n << BigInt(bit)) : bits), 0n),
  );
}
