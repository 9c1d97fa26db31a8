/** A string with one character per byte. It compares, hashes and slices like bytes, and costs no Buffer. */
export type Bytes = string;

/**
 * One cell, encoded the same by snapshot, stream and refresh, so that `===` compares two cells of one column.
 *
 * | Kind | Encoding |
 * |---|---|
 * | integer, bit, year | decimal digits with no padding: `-12`, `0` |
 * | decimal | exactly `scale` decimals: `0.50` |
 * | float, double | JavaScript's shortest form of the exact stored number; `-0` keeps its sign |
 * | date, time, datetime | SQL text with exactly `scale` decimals; zero parts kept |
 * | timestamp | as datetime, in UTC |
 * | text | bytes in the column's charset; CHAR has no trailing spaces |
 * | binary, geometry | the bytes; BINARY keeps its padding, geometry its SRID |
 * | enum, set | labels in the column's charset, or `INVALID_ENUM` |
 * | json | UTF-8 text; if some leaf has a type that text cannot show, then a zero byte and those types |
 */
export type Value = Bytes | null;

export type Row = readonly Value[];

/** What a non-strict server stores for a label that the ENUM lacks. Not a byte, so no label can equal it. */
export const INVALID_ENUM = '\u0100';

const UNREPRESENTABLE = '\u0104';
const GUESS = '\0';

/**
 * A placeholder for a cell whose exact value is unavailable, such as a document field of the wrong type. It equals no
 * stored value. A writer refuses its row with the cause, so the row is read again from the source or parked.
 */
export const unrepresentableCell = (cause: string): Bytes => UNREPRESENTABLE + cause;

/** The cause in an `unrepresentableCell`. Null for an ordinary cell. */
export const unrepresentableCause = (value: Bytes): string | null =>
  value.charCodeAt(0) === 0x104 ? (value.slice(1).split(GUESS, 1)[0] as string) : null;

/** An unrepresentable cell that also keeps its likeliest value, which an operator can accept. */
export const guessedCell = (cause: string, likeliest: Value): Bytes =>
  unrepresentableCell(cause + GUESS + (likeliest === null ? '' : `=${likeliest}`));

/** The likeliest value in a `guessedCell`. Undefined for any other cell. */
export function guessIn(value: Value): Value | undefined {
  if (!value?.startsWith(UNREPRESENTABLE)) return undefined;
  const at = value.indexOf(GUESS);
  return at < 0 ? undefined : at + 1 === value.length ? null : value.slice(at + 2);
}

export const utf8Bytes = (text: string): Bytes =>
  Buffer.byteLength(text) === text.length ? text : Buffer.from(text).toString('latin1');

export const utf8Text = (bytes: Bytes): string => Buffer.from(bytes, 'latin1').toString();

export const CELL_OVERHEAD_BYTES = 24;

/** Roughly what a row costs in memory; queues and batches are capped by it. */
export function rowBytes(row: readonly (Value | undefined)[] | null): number {
  if (row === null) return 0;
  let bytes = row.length * CELL_OVERHEAD_BYTES;
  for (const value of row) if (value) bytes += value.length;
  return bytes;
}
