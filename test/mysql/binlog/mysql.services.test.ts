import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { FaultProxy } from '../../support/proxy.ts';
import { Server } from '../../support/server.ts';
import { endDumps, purgeLogs, Reader } from './reader.ts';

let server: Server;
let db: Database;

beforeAll(async () => {
  server = await Server.start(['--gtid-mode=OFF']);
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY)');
});
afterAll(() => server.stop());

test('without GTIDs, offsets carry a reader across restarts, rotations and a prepared transaction', async () => {
  await using reader = await Reader.start(db.address);
  using xa = await db.session();
  await xa.query("XA START 'a'; INSERT INTO t VALUES (1); XA END 'a'; XA PREPARE 'a'");
  await db.query('INSERT INTO t VALUES (2); FLUSH BINARY LOGS; INSERT INTO t VALUES (3)');
  expect(await reader.lines()).toEqual(['+t 2', '+t 3']);
  expect(reader.log.describe(reader.position)).toMatch(/^binlog\.\d+:\d+$/);
  expect(reader.log.covers(await reader.log.visible(), reader.position)).toBe(true);
  await reader.stop();
  await xa.query("XA COMMIT 'a'");
  expect(await reader.lines()).toEqual(['+t 1']);

  await reader.stop();
  await endDumps(server);
  await db.query('FLUSH BINARY LOGS');
  await purgeLogs(db);
  expect(await reader.failure()).toMatchObject({ kind: 'gap', code: 'log_purged' });
});

test('without GTIDs, another server behind the address is refused, though it has that file and offset', async () => {
  await using twin = await Server.start(['--gtid-mode=OFF']);
  await twin.database(db.name);
  using proxy = await FaultProxy.start(twin.port);
  await using reader = await Reader.start({ ...db.address, port: proxy.port });
  await reader.stop();
  await db.query(`RESET BINARY LOGS AND GTIDS; INSERT INTO t VALUES (10); INSERT INTO t VALUES (11)`);
  proxy.upstreamPort = server.port;
  const message = expect.stringContaining(await db.value('SELECT @@server_uuid'));
  expect(await reader.failure()).toMatchObject({ kind: 'gap', code: 'source_changed', message, lines: [] });
});

test('a reader follows GTIDs being switched on and off', async () => {
  await using reader = await Reader.start(db.address);
  const modes = (...names: string[]) => db.query(names.map((name) => `SET GLOBAL gtid_mode = ${name}`).join(';'));
  await db.query('INSERT INTO t VALUES (20)');
  await modes('OFF_PERMISSIVE', 'ON_PERMISSIVE', 'ON');
  await db.query("INSERT INTO t VALUES (21); SET gtid_next = 'AUTOMATIC:a_tag'; INSERT INTO t VALUES (22)");
  await db.query("SET gtid_next = 'AUTOMATIC'");
  expect(await reader.lines()).toEqual(['+t 20', '+t 21', '+t 22']);
  const uuid = await db.value('SELECT @@server_uuid');
  expect(reader.log.describe(reader.position)).toContain(`(GTID ${uuid}:1,${uuid}:a_tag:1)`);
  await modes('ON_PERMISSIVE', 'OFF_PERMISSIVE', 'OFF');
  await db.query('INSERT INTO t VALUES (23)');
  expect(await reader.lines()).toEqual(['+t 23']);
  expect(reader.log.describe(reader.position)).not.toContain('GTID');
  await reader.stop();
  await modes('OFF_PERMISSIVE', 'ON_PERMISSIVE', 'ON');
  await db.query('INSERT INTO t VALUES (24)');
  expect(await reader.lines()).toEqual(['+t 24']);
  expect(reader.log.describe(reader.position)).toContain(`(GTID ${uuid}:1-2,${uuid}:a_tag:1)`);
});

test('a tagged transaction has its commit time, and the largest number', async () => {
  await using reader = await Reader.start(db.address);
  const gtid = 'ffeeddcc-bbaa-9988-7766-554433221100:the_longest_tag_that_is_allowed_:9223372036854775806';
  const nowUs = async () => Number(await db.value('SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000)'));
  const beforeUs = await nowUs();
  await db.query(`SET gtid_next = '${gtid}'; INSERT INTO t VALUES (30); SET gtid_next = 'AUTOMATIC'`);
  const [{ timeUs }] = (await reader.batches()).flatMap(({ changes }) => changes);
  expect([timeUs > beforeUs, timeUs < (await nowUs())]).toEqual([true, true]);
  expect(reader.log.describe(reader.position)).toContain(gtid);
});
