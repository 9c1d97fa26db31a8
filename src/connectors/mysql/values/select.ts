import { randomBytes } from 'node:crypto';
import { commaIn, encodeText, FOREIGN_TEXT } from '../../../model/charset.ts';
import type { Column } from '../../../model/table.ts';
import { type Bytes, INVALID_ENUM, type Row, utf8Text, type Value } from '../../../model/value.ts';
import type { ServerFacts } from '../client/connection.ts';
import { quoteBytes, quoteName } from '../client/sql.ts';
import { finishJson, jsonExpression } from './json-select.ts';
import { lacksCharset, NUMBER } from './literal.ts';

export interface SelectList {
  /** One expression for each column, with no aliases. */
  readonly sql: Bytes;
  /** Converts the cells to their canonical form, in place. */
  finish(rows: Row[]): Row[];
  /** Whether the server sends every ordinary value in its canonical form. Then only rows with a mark need `finish`. */
  readonly sendsCanonical: boolean;
}

interface CellSelector {
  readonly sql: Bytes;
  readonly finish?: (cell: Bytes) => Bytes;
  /** Otherwise an empty cell is taken as it is. */
  readonly finishesEmpty?: boolean;
  readonly finishesOnlyMarked?: boolean;
}

/**
 * Selects cells in the encoding that `columns` describe. A target's columns may have other types or charsets, so each
 * expression checks the actual type. A value that the encoding cannot represent compares unequal to all others.
 */
export function selectList(columns: readonly Column[], server: ServerFacts): SelectList {
  const selectors = columns.map((column) => selectorOf(column, server));
  const finishers = selectors.flatMap(({ finish, finishesEmpty }, index) =>
    finish ? [{ finish, finishesEmpty, index }] : [],
  );
  return {
    sql: selectors.map(({ sql }) => sql).join(', '),
    sendsCanonical: selectors.every(({ finish, finishesOnlyMarked }) => !finish || finishesOnlyMarked),
    finish(rows) {
      for (const { finish, finishesEmpty, index } of finishers) {
        for (const row of rows as Value[][]) {
          const cell = row[index];
          if (cell || (finishesEmpty && cell === '')) row[index] = finish(cell);
        }
      }
      return rows;
    },
  };
}

function selectorOf(column: Column, server: ServerFacts): CellSelector {
  const name = quoteName(column.name);
  const mariadb = server.flavor === 'mariadb';
  switch (column.kind) {
    case 'integer':
    case 'bit':
    case 'decimal':
      return { sql: numberOr(name, `${name} + 0`) };
    case 'year':
      // MariaDB's YEAR(2) shows no century.
      return { sql: numberOr(name, `IF(LENGTH(${name}) = 2, COALESCE(YEAR(${name}), ${name} + 0), ${name} + 0)`) };
    case 'float':
    case 'double': {
      // Left alone, a FLOAT is printed with six digits and a DOUBLE(M,D) with D decimals. MariaDB prints -0 as 0,
      // and MySQL cuts a number to 22 characters when it makes text of it, but not when it makes JSON.
      const digits = `${name} * 1e0`;
      const exact = mariadb
        ? `IF(${name} = 0 AND ATAN2(${name}, -1) < 0, '-0', ${digits})`
        : `CONVERT(CAST(${digits} AS JSON) USING latin1)`;
      return { sql: numberOr(name, exact), finish: shortestNumber };
    }
    case 'date':
    case 'time':
    case 'datetime':
    case 'timestamp':
      return { sql: `CONVERT(${name} USING latin1)` };
    case 'binary':
    case 'geometry':
      // MariaDB's UUID, INET6 and INET4 give their bytes only to a cast.
      return { sql: column.padded ? `CAST(${name} AS BINARY)` : name };
    case 'text':
      return textSelector(name, column.charset, server);
    case 'enum': {
      const text = textSelector(name, column.charset, server);
      return { ...text, sql: `IF(LENGTH(${name}) = 0 AND ${name} + 0 = 0, ${MARK_SQL}, ${text.sql})` };
    }
    case 'set':
      return setSelector(column, server);
    case 'json': {
      // A text column cannot keep the types of JSON leaves, so its list of them is empty.
      const asText = `COALESCE(CONCAT(${inCharset(name, 'utf8mb4')}, x'00'), IF(${name} IS NULL, NULL, x'0000'))`;
      return {
        sql: mariadb ? asText : jsonExpression(column, asText),
        finish: (cell) => finishJson(column, cell),
        finishesEmpty: true,
      };
    }
  }
}

/** Arithmetic drops ZEROFILL and turns BIT into a number, but would also read the text '12abc' as 12. */
const numberOr = (name: Bytes, number: Bytes): Bytes =>
  `IF(CHARSET(${name}) = 'binary', ${number}, CONVERT(${name} USING latin1))`;

function shortestNumber(cell: Bytes): Bytes {
  if (!NUMBER.test(cell)) return cell;
  const number = Number(cell);
  return Object.is(number, -0) ? '-0' : String(number);
}

/** Prefixes a result that is not the cell's own bytes. It is random, so that no stored value starts with it. */
const MARK = `\xff${randomBytes(16).toString('hex')}`;
const MARK_SQL = `_binary${quoteBytes(MARK)}`;

export const hasMark = (cells: Buffer): boolean => cells.includes(MARK, 0, 'latin1');

/** Unlike a cast, this does not turn a value above max_allowed_packet into NULL. */
const bytesOf = (text: Bytes): Bytes => `CONVERT(${text} USING binary)`;

/** The column's own bytes if it has this charset or none, else `converted`. */
function inCharset(name: Bytes, charset: string, converted = bytesOf(`CONVERT(${name} USING ${charset})`)): Bytes {
  // Older servers call utf8mb3 by its other name.
  const names = charset === 'utf8mb3' ? "'utf8mb3', 'utf8'" : `'${charset}'`;
  return `IF(CHARSET(${name}) IN (${names}, 'binary'), ${bytesOf(name)}, ${converted})`;
}

function textSelector(
  name: Bytes,
  charset: string | null,
  server: ServerFacts,
): Required<Omit<CellSelector, 'finishesEmpty'>> {
  const unicode = bytesOf(`CONVERT(${name} USING utf8mb4)`);
  const foreign = `IF(${name} IS NULL, NULL, COALESCE(CONCAT(${MARK_SQL}, ${unicode}, '.'), CONCAT(${MARK_SQL}, '.')))`;
  const lacking = lacksCharset(server, charset);
  // A conversion puts '?' for each character that the charset lacks, and the source may hold a real '?' there.
  const converted = `CONVERT(${name} USING ${charset ?? 'binary'})`;
  const checked = `IF(${bytesOf(`CONVERT(${converted} USING utf8mb4)`)} = ${unicode}, ${bytesOf(converted)}, ${foreign})`;
  return {
    sql: inCharset(name, charset ?? 'binary', lacking ? foreign : checked),
    finishesOnlyMarked: true,
    finish(cell) {
      if (cell.charCodeAt(0) !== 0xff || !cell.startsWith(MARK)) return cell;
      if (cell === MARK) return INVALID_ENUM;
      const text = cell.slice(MARK.length, -1);
      return (lacking ? encodeText(utf8Text(text), charset) : null) ?? FOREIGN_TEXT + text;
    },
  };
}

/** SQL that is true if a SET has more members than its text shows, wherever the empty label is in the list. */
export function startsWithEmptyLabel(name: Bytes): Bytes {
  const shown = `CHAR_LENGTH(${name}) - CHAR_LENGTH(REPLACE(${name}, ',', '')) + (LENGTH(${name}) > 0)`;
  return `(BIT_COUNT(CAST(${name} AS UNSIGNED)) > ${shown})`;
}

/** The server omits an empty label that comes first. Tandem encodes it as a leading comma, which also stores it. */
function setSelector(column: Column, server: ServerFacts): CellSelector {
  const name = quoteName(column.name);
  const text = textSelector(name, column.charset, server);
  if (!column.labels.includes('')) return text;
  const { sql, finish } = text;
  return {
    sql: `CONCAT(IF(${startsWithEmptyLabel(name)}, '1', '0'), ${sql})`,
    finish: (cell) => (cell[0] === '1' ? commaIn(column.charset) : '') + finish(cell.slice(1)),
  };
}
