import type { Key } from '../model/key.ts';
import type { Column, KeyedShape } from '../model/table.ts';
import type { Row } from '../model/value.ts';

/** Matches the rows whose `columns` equal one of the tuples, by the server's own comparison rules. */
export interface RowMatch {
  /** These have the names that the searched table uses, and the types in which the tuples are encoded. */
  readonly columns: readonly Column[];
  readonly tuples: readonly Row[];
}

/** A read exceeded its byte limit. The server is fine, and the caller asks again for fewer rows. */
export class ReadTooLarge extends Error {}

/** Reads current rows. Values are encoded as `shape` says, whether the source or the target is read. */
export interface RowStore {
  /**
   * The rows that have exactly these keys, as of one moment, in any order. With `limitBytes`, it may throw `ReadTooLarge`
   * as soon as the rows exceed that.
   */
  read(shape: KeyedShape, keys: readonly Key[], limitBytes?: number): Promise<Row[]>;
  /** The next keys in the server's own order. With `match`, fewer than `limit` keys may come in any order. */
  keysAfter(shape: KeyedShape, after: Key | null, limit: number, match?: RowMatch): Promise<Key[]>;
  /** The table's current column names, in order. Needed only where a statement can rename columns. */
  columnNames?(table: string): Promise<string[]>;
  /** The keys that an operator's input may mean, such as a number or a string, the likeliest first. */
  readings?(shape: KeyedShape, typed: Key): Key[];
}
