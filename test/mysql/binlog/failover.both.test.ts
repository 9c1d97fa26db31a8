import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { FaultProxy } from '../../support/proxy.ts';
import { flavor, Server } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { lines, Reader } from './reader.ts';

let primary: Server;
let replica: Server;

beforeAll(async () => {
  [primary, replica] = await Promise.all([Server.start(), Server.start(['--log-slave-updates'])]);
  // The replica's files and offsets must have nothing in common with the primary's.
  await replica.admin.query('FLUSH BINARY LOGS; FLUSH BINARY LOGS');
  await replica.admin.query(
    flavor === 'mysql'
      ? `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = ${primary.port}, SOURCE_USER = 'root',
         SOURCE_AUTO_POSITION = 1`
      : `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${primary.port}, MASTER_USER = 'root',
         MASTER_USE_GTID = slave_pos`,
  );
  await replica.admin.query('START REPLICA');
});
afterAll(() => Promise.all([primary.stop(), replica.stop()]));

/** Makes the session's next transaction come from a source of its own: a domain, or a tag. */
const from = (source: number) =>
  flavor === 'mysql'
    ? `SET gtid_next = 'AUTOMATIC${source ? `:tag_${source}` : ''}'`
    : `SET gtid_domain_id = ${source}`;

async function replicated(db: Database) {
  const gtids = await db.value(`SELECT @@global.${flavor === 'mysql' ? 'gtid_executed' : 'gtid_binlog_pos'}`);
  const wait = flavor === 'mysql' ? 'WAIT_FOR_EXECUTED_GTID_SET' : 'MASTER_GTID_WAIT';
  expect(await replica.admin.value(`SELECT ${wait}(?, 60)`, [gtids])).toBe(0);
}

async function setUp() {
  const db = await primary.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY)');
  const proxy = await FaultProxy.start(primary.port);
  const reader = await Reader.start({ ...db.address, port: proxy.port });
  const pointAt = async (server: Server) => {
    await reader.stop();
    proxy.upstreamPort = server.port;
    proxy.cut();
    await until('the pool to notice', () => reader.log.head());
  };
  const close = async () => {
    await reader[Symbol.asyncDispose]();
    proxy[Symbol.dispose]();
  };
  return { db, reader, pointAt, [Symbol.asyncDispose]: close };
}

test('another server of the topology carries on at the same transaction, in every domain or tag', async () => {
  await using scene = await setUp();
  const { db, reader } = scene;
  for (const id of [1, 2, 3, 4]) await db.query(`${from(id % 3)}; INSERT INTO t VALUES (${id})`);
  expect(await reader.lines()).toEqual(['+t 1', '+t 2', '+t 3', '+t 4']);
  const oldHead = await reader.log.head();
  await reader.stop();
  for (const id of [5, 6]) await db.query(`${from(id % 3)}; INSERT INTO t VALUES (${id})`);
  const unreadHead = await reader.log.head();
  await replicated(db);
  await scene.pointAt(replica);

  expect(reader.log.covers(await reader.log.visible(), reader.position)).toBe(true);
  expect(reader.log.covers(reader.position, unreadHead)).toBe(false);
  const read = [];
  while (!reader.log.covers(reader.position, unreadHead)) read.push(await reader.next());
  expect(lines(read)).toEqual(['+t 5', '+t 6']);
  expect(reader.log.covers(reader.position, oldHead)).toBe(true);

  await until('an offset on the new server', async () => JSON.parse((await reader.next()).position).place.at);
  await scene.pointAt(primary);
  await db.query('INSERT INTO t VALUES (7)');
  expect(await reader.lines()).toEqual(['+t 7']);
});

test('an XA transaction that was prepared on one server arrives when its commit is read on another', async () => {
  await using scene = await setUp();
  const { db, reader } = scene;
  using xa = await db.session();
  await xa.query("XA START 'a'; INSERT INTO t VALUES (1); XA END 'a'; XA PREPARE 'a'");
  await db.query(`INSERT INTO t VALUES (2); ${from(1)}; INSERT INTO t VALUES (3)`);
  expect(await reader.lines()).toEqual(['+t 2', '+t 3']);
  await reader.stop();
  await xa.query("XA COMMIT 'a'");
  await replicated(db);
  await scene.pointAt(replica);
  expect(await reader.lines()).toEqual(['+t 1']);
});

test.each([0, 9])('a replica that lacks a transaction is refused until it has it (source %i)', async (source) => {
  await using scene = await setUp();
  const { db, reader } = scene;
  await replicated(db);
  await replica.admin.query('STOP REPLICA');
  await db.query(`${from(source)}; INSERT INTO t VALUES (1)`);
  await reader.batches();
  await scene.pointAt(replica);
  expect(await reader.failure()).toMatchObject({ kind: 'gap', code: 'source_behind' });
  await replica.admin.query('START REPLICA');
  await db.query('INSERT INTO t VALUES (2)');
  await replicated(db);
  expect(await reader.lines()).toEqual(['+t 2']);
});

test('a promoted replica goes on with its own transactions', async () => {
  await using scene = await setUp();
  const { db, reader } = scene;
  await reader.stop();
  await db.query('INSERT INTO t VALUES (1)');
  await replicated(db);
  await primary.kill();
  await replica.admin.query(`STOP REPLICA; INSERT INTO ${db.name}.t VALUES (2)`);
  await scene.pointAt(replica);
  expect(await reader.lines()).toEqual(['+t 1', '+t 2']);
});
