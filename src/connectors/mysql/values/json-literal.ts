import { Fault } from '../../../model/fault.ts';
import {
  impliedType,
  isLeaf,
  type JsonLeaf,
  type JsonNode,
  parseJson,
  printJson,
  unquoteJson,
} from '../../../model/json-document.ts';
import type { Bytes } from '../../../model/value.ts';
import { quoteBytes } from '../client/sql.ts';

const utf8 = (bytes: Bytes): Bytes => `_utf8mb4${quoteBytes(bytes)}`;

const parsed = (text: Bytes): Bytes => `CAST(${utf8(text)} AS JSON)`;

/**
 * MySQL's JSON parser scales a number's digits by a power of ten in floating point, which is exact only for up to 15
 * digits and a small power. This finds every other double, and a few things that only look like one.
 */
const MAY_BE_MISREAD = /(?:^|[[ ])-?(?:[\d.]{1,24}e|(?=\d{1,24}\.)[\d.]{17})/;

/** Whether MySQL's parser makes exactly this document from its text. */
export const isPlainJson = (value: Bytes): boolean => !value.includes('\0') && !MAY_BE_MISREAD.test(value);

/** SQL that makes MySQL build exactly this document. Parts that its parser reads correctly stay as text. */
export function jsonLiteral(value: Bytes, columnName: string): Bytes {
  // Text from a non-JSON column may be anything, so it is left for the server to validate.
  if (value.endsWith('\0')) return utf8(value.slice(0, -1));
  if (isPlainJson(value)) return utf8(value);
  const root = parseJson(value);
  const built = build(root, columnName);
  return built === null ? utf8(value) : isLeaf(root) ? `CAST(${built} AS JSON)` : built;
}

/** Returns null if the node's text parses exactly. */
function build(node: JsonNode, columnName: string): Bytes | null {
  if (isLeaf(node)) return parsesRightly(node) ? null : leafSql(node, columnName);
  const children = [...node.values()];
  const built = children.map((child) => build(child, columnName));
  if (built.every((sql) => sql === null)) return null;
  const items = children.map(
    (child, index) => built[index] ?? (isLeaf(child) ? leafSql(child, columnName) : parsed(printJson(child))),
  );
  if (Array.isArray(node)) return `JSON_ARRAY(${items.join()})`;
  return `JSON_OBJECT(${[...node.keys()].map((key, index) => `${utf8(unquoteJson(key))},${items[index]}`).join()})`;
}

const parsesRightly = ({ text, type }: JsonLeaf): boolean =>
  type === impliedType(text) && !(type === 'DOUBLE' && MAY_BE_MISREAD.test(text));

function leafSql({ text, type }: JsonLeaf, columnName: string): Bytes {
  if (text === 'null' || text === 'true' || text === 'false') return text;
  const sql = text.startsWith('"') ? typedString(unquoteJson(text), type) : typedNumber(text, type);
  if (sql !== null) return sql;
  throw new Fault({
    kind: 'row',
    code: 'json_value_unwritable',
    message: `Column ${columnName} holds a JSON value of type ${type} that no SQL statement can write: ${text.slice(0, 40)}.`,
    next: 'Store that value again on the source, as a string or a number.',
  });
}

/** A decimal is stored in nine groups of nine digits, and a literal uses up one group for a leading zero. */
function fitsDecimalLiteral(text: Bytes): boolean {
  const [whole = '', decimals = ''] = text.replace('-', '').split('.');
  return Math.ceil(whole.length / 9) + Math.ceil(decimals.length / 9) <= 9;
}

function typedNumber(text: Bytes, type: JsonLeaf['type']): Bytes | null {
  if (!/^-?\d+(?:\.\d+)?(?:e-?\d+)?$/.test(text)) return null;
  if (type === 'INTEGER') return text;
  if (type === 'UNSIGNED INTEGER') return `CAST(${text} AS UNSIGNED)`;
  if (type === 'DOUBLE') return text.includes('e') ? text : `${text}e0`;
  if (type !== 'DECIMAL' || !fitsDecimalLiteral(text)) return null;
  return text.includes('.') ? text : `${text}.`;
}

/** Some types come only from a column, and JSON_TABLE makes one without a table. */
const throughColumn = (type: string, sql: Bytes): Bytes =>
  `(SELECT CAST(v AS JSON) FROM JSON_TABLE(JSON_ARRAY(${sql}),'$[0]' COLUMNS(v ${type} PATH '$' ERROR ON ERROR)) t)`;

const BLOB_TYPES: Readonly<Record<string, string>> = {
  249: 'TINYBLOB',
  250: 'MEDIUMBLOB',
  251: 'LONGBLOB',
  252: 'BLOB',
};

/**
 * Many MySQL versions count every 32 hours of a TIME as one day when they convert it to JSON, and so store 24. On
 * those, this passes the time that converts to the right value, or else one that they refuse.
 */
function time(content: Bytes): Bytes {
  const hours = Math.abs(Number.parseInt(content, 10));
  if (hours < 32) return `TIME${quoteBytes(content)}`;
  const days = Math.min(25, Math.floor(hours / 24));
  const offered = content.replace(/\d+/, String(hours - days * 24 < 32 ? hours + days * 8 : 999));
  const keepsHours = "JSON_UNQUOTE(CAST(TIME'32:00:00' AS JSON)) LIKE '32%'";
  return `CAST(IF(${keepsHours},${quoteBytes(content)},${quoteBytes(offered)}) AS TIME(6))`;
}

function typedString(content: Bytes, type: JsonLeaf['type']): Bytes | null {
  if (type === 'STRING') return utf8(content);
  if (type === 'DATE') return `DATE${quoteBytes(content)}`;
  if (type === 'TIME') return time(content);
  if (type === 'DATETIME') return `TIMESTAMP${quoteBytes(content)}`;
  if (type === 'TIMESTAMP') return throughColumn('TIMESTAMP(6)', quoteBytes(content));
  const [prefix = '', fieldType = ''] = /^base64:type(\d+):/.exec(content) ?? [];
  const bytes = Buffer.from(content.slice(prefix.length), 'base64');
  const binary = `_binary${quoteBytes(bytes.toString('latin1'))}`;
  if (fieldType === '15') return binary;
  if (fieldType === '16') return throughColumn(`BIT(${bytes.length * 8})`, `${BigInt(`0x0${bytes.toString('hex')}`)}`);
  const columnType = fieldType === '254' ? `BINARY(${bytes.length})` : BLOB_TYPES[fieldType];
  return columnType === undefined ? null : throughColumn(columnType, binary);
}
