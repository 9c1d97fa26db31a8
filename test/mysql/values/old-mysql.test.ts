import { expect, test } from 'vitest';
import { ByteReader } from '../../../src/connectors/mysql/binlog/cells/byte-reader.ts';
import { readWriterVersion } from '../../../src/connectors/mysql/binlog/events.ts';
import { decodeRows } from '../../../src/connectors/mysql/binlog/row-decoder.ts';
import { TableIds, TableLayouts } from '../../../src/connectors/mysql/binlog/table-cache.ts';
import { parseTableMap } from '../../../src/connectors/mysql/binlog/table-map.ts';

// As MySQL 8.0.21 logged one insert into t (y YEAR, a INT, b INT UNSIGNED).
const TABLE_MAP = Buffer.from('6b000000000001000364623100017400030d030300070101400406017901610162', 'hex');
const INSERT = Buffer.from('6b00000000000100020003ff0083ffffffffffffffff', 'hex');

test('before MySQL 8.0.22 a YEAR has no sign in the table map, and its neighbours keep theirs', () => {
  const map = parseTableMap(TABLE_MAP, 't', { flavor: 'mysql', version: 80021, charsetOf: () => undefined });
  const changes = [];
  decodeRows(map, 30, new ByteReader(INSERT), 7, changes);
  expect(changes).toMatchObject([{ whole: true, before: null, after: ['2031', '-1', '4294967295'], timeUs: 7 }]);
});

test('a file is read as the server that wrote it meant it, also after an upgrade', () => {
  const event = (body: Buffer) => Buffer.concat([Buffer.alloc(19), body]);
  const dialect = { flavor: 'mysql', version: 80403, charsetOf: () => undefined } as const;
  const tables = new TableIds({ layouts: new TableLayouts(), dialect, nameOf: () => 't', wants: () => true });
  const rowUnder = (release: string) => {
    tables.writtenBy(readWriterVersion(event(Buffer.from(`\x04\x00${release}`.padEnd(57, '\0')))));
    tables.bind(event(TABLE_MAP), 19 + TABLE_MAP.length);
    const changes = [];
    decodeRows(tables.mapOf(event(INSERT)), 30, new ByteReader(INSERT), 7, changes);
    return changes[0].after;
  };
  expect(rowUnder('8.0.21-log')).toEqual(['2031', '-1', '4294967295']);
  // The same bits, with the first one now the YEAR's.
  expect(rowUnder('8.0.22')).toEqual(['2031', '4294967295', '-1']);
});
