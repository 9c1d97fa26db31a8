import { expect, test } from 'vitest';
import { decodeRows } from '../../../src/mysql/binlog/row-decoder.ts';
import { parseTableMap } from '../../../src/mysql/binlog/table-map.ts';

// As MySQL 8.0.21 logged one insert into t (y YEAR, a INT, b INT UNSIGNED).
const TABLE_MAP = Buffer.from('6b000000000001000364623100017400030d030300070101400406017901610162', 'hex');
const INSERT = Buffer.from('6b00000000000100020003ff0083ffffffffffffffff', 'hex');

test('before MySQL 8.0.22 a YEAR has no sign in the table map, and its neighbours keep theirs', () => {
  const map = parseTableMap(TABLE_MAP, 't', { flavor: 'mysql', version: 80021, charsetOf: () => undefined });
  const changes = [];
  decodeRows(map, 30, INSERT, 7, changes);
  expect(changes).toMatchObject([{ whole: true, before: null, after: ['2031', '-1', '4294967295'], timeUs: 7 }]);
});
