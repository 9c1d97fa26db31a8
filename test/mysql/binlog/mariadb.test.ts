import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { Server } from '../../support/server.ts';
import { numbers, Reader } from './reader.ts';

let server: Server;
let db: Database;

beforeAll(async () => {
  server = await Server.start(['--max-binlog-stmt-cache-size=65536', '--binlog-stmt-cache-size=4096']);
});
afterAll(() => server.stop());
beforeEach(async () => {
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY, n INT)');
});

test('an ALTER that is logged in two phases counts once, and only if it commits', async () => {
  await db.query('INSERT INTO t VALUES (1, 0), (2, 0)');
  await using reader = await Reader.start(db.address);
  await db.query('SET binlog_alter_two_phase = 1; ALTER TABLE t ADD c INT, ALGORITHM = COPY');
  await expect(db.query('ALTER TABLE t ADD UNIQUE (n), ALGORITHM = COPY')).rejects.toThrow('Duplicate');
  await db.query('DELETE FROM t WHERE id = 2');
  expect((await db.rows('SHOW BINLOG EVENTS')).join()).toMatch(/START ALTER.*COMMIT ALTER.*ROLLBACK ALTER/s);
  expect(await reader.lines()).toEqual(['alter t', '-t 2,0,']);
});

test('a transaction whose number is out of order is not taken for an old one', async () => {
  await using reader = await Reader.start(db.address);
  await db.query('SET gtid_seq_no = 18446744073709551000; INSERT INTO t VALUES (1, 0)');
  expect(await reader.lines()).toEqual(['+t 1,0']);
  expect(reader.log.describe(reader.position)).toContain('-18446744073709551000');
  await reader.stop();
  await db.query('SET gtid_seq_no = 5; INSERT INTO t VALUES (2, 0)');
  expect(await reader.lines()).toEqual(['+t 2,0']);
});

test('sequences, Aria tables and CREATE OR REPLACE are read', async () => {
  await using reader = await Reader.start(db.address);
  reader.wants = (table) => table !== 's';
  await db.query(`CREATE SEQUENCE s; CREATE TABLE a (id INT PRIMARY KEY) ENGINE = Aria;
    BEGIN; INSERT INTO t VALUES (NEXTVAL(s), 0); INSERT INTO a VALUES (1); ROLLBACK;
    CREATE OR REPLACE TABLE t (id INT PRIMARY KEY) SELECT id FROM a`);
  expect((await reader.lines()).filter((line) => line.startsWith('+'))).toEqual(['+a 1', '+t 1']);
});

test('an incident stops the reader', async () => {
  await db.query('CREATE TABLE m (id INT PRIMARY KEY, pad BLOB) ENGINE = MyISAM');
  await using reader = await Reader.start(db.address);
  await db.query('INSERT INTO t VALUES (1, 0)');
  // The rows stay in the table, but are too many for the cache that would take them to the log.
  await expect(db.query(`INSERT INTO m SELECT n, REPEAT('x', 1000) FROM ${numbers(500)}`)).rejects.toThrow('cache');
  const failure = await reader.failure();
  expect(failure).toMatchObject({ kind: 'gap', code: 'log_incident' });
  expect(failure.lines[0]).toBe('+t 1,0');
  expect(await reader.failure()).toMatchObject({ code: 'log_incident', lines: [] });
});

test('where the server folds names, the database may be spelt in any case', async () => {
  await using folding = await Server.start(['--lower-case-table-names=1']);
  const shop = await folding.database('Shop');
  await using reader = await Reader.start(shop.address);
  await shop.query('CREATE TABLE SHOP.Orders (id INT PRIMARY KEY); INSERT INTO ORDERS VALUES (1)');
  expect(await reader.lines()).toEqual(['create orders', '+orders 1']);
});
