import type { Key } from '../../../model/key.ts';
import type { Bytes } from '../../../model/value.ts';
import { chunks } from '../../../runtime/waiting.ts';
import type { ServerFacts } from '../client/connection.ts';
import { quoteName } from '../client/sql.ts';
import { keyConditions, keysPerCondition } from '../rows/key-sql.ts';
import type { TableStatements } from './table-statements.ts';

/** A range is read in one pass, where a list costs a search for each key. A shorter run is not worth a statement. */
const SHORTEST_RANGE = 50;

interface Condition {
  readonly sql: Bytes;
  /** How many of the keys it covers. */
  readonly rows: number;
}

/** Conditions that together match the rows with exactly these keys. Each run of consecutive integers becomes a range. */
export function* writeConditions(
  table: TableStatements,
  keys: readonly Key[],
  server: ServerFacts,
): Generator<Condition> {
  const { shape, integerKey } = table;
  let listed = keys;
  if (integerKey && keys.length >= SHORTEST_RANGE) {
    const name = quoteName(integerKey.name);
    const rest: Key[] = [];
    for (let start = 0, end = 1; start < keys.length; start = end++) {
      const first = integerAt(keys, start);
      while (integerAt(keys, end) === first + (end - start)) end++;
      // The server also locks the row after a range. Leaving the last key to the list keeps that from being another lane's.
      const rows = end - start < SHORTEST_RANGE ? 0 : end - start - 1;
      if (rows > 0) yield { sql: `${name} BETWEEN ${first} AND ${first + rows - 1}`, rows };
      for (let at = start + rows; at < end; at++) rest.push(keys[at] as Key);
    }
    listed = rest;
  }
  for (const some of chunks(listed, keysPerCondition(shape)))
    for (const sql of keyConditions(shape, some, server)) yield { sql, rows: some.length };
}

/** NaN unless the key is an integer that a number holds exactly. */
function integerAt(keys: readonly Key[], at: number): number {
  const text = keys[at]?.[0];
  return text && /^-?\d{1,15}$/.test(text) ? Number(text) : Number.NaN;
}
