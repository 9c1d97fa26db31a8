import { afterAll, beforeAll, expect, test } from 'vitest';
import { Server } from '../../support/server.ts';
import { Reader } from '../binlog/reader.ts';
import { openSnapshot, scanAll, streamAfter } from './copy.ts';

let server: Server;

beforeAll(async () => {
  server = await Server.start(['--gtid-mode=OFF', '--performance-schema=1']);
});
afterAll(() => server.stop());

test.each([
  ['minimal', ['+t 3']],
  ['none', ['+t 2', '+t 3']],
])('%s without GTIDs: the stream starts at the lock, or else with the current file', async (locking, streamed) => {
  using db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH BINARY LOGS');
  await db.query('INSERT INTO t VALUES (2)');
  await using reader = new Reader(db.address);
  await using snapshot = await openSnapshot(reader, { locking, tables: ['t'] });
  await db.query('INSERT INTO t VALUES (3)');
  expect([snapshot.exact, await scanAll(snapshot, reader, 't')]).toEqual([locking === 'minimal', ['1', '2']]);
  expect(await streamAfter(snapshot, reader)).toEqual(streamed);
});

test('a user who cannot see prepared XA transactions goes on, and their commit is reported', async () => {
  using db = await server.database();
  await db.query(`CREATE TABLE t (id INT PRIMARY KEY); CREATE USER blind;
    GRANT SELECT, RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO blind;
    XA START 'a'; INSERT INTO t VALUES (1); XA END 'a'; XA PREPARE 'a'`);
  await using reader = new Reader({ ...db.address, user: 'blind' });
  await using snapshot = await openSnapshot(reader, { tables: ['t'] });
  await db.query("XA COMMIT 'a'");
  expect(await streamAfter(snapshot, reader)).toEqual(['unlogged']);
});

test('the performance schema singles out the session that holds a table lock', async () => {
  using db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY); LOCK TABLES t WRITE');
  await using reader = new Reader(db.address);
  const { message } = await openSnapshot(reader, { tables: ['t'], lockTimeoutMs: 200 }).catch((error) => error);
  const id = await db.value('SELECT CONNECTION_ID()');
  expect(message).toMatch(
    new RegExp(`held up by connection ${id} \\S+, idle with LOCK TABLES for \\d+ s. Tables in use`),
  );
});
