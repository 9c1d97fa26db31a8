import { statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { flavor, Server } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { endDumps, logFiles, numbers, purgeLogs, Reader } from './reader.ts';

let server: Server;
let db: Database;
let reader: Reader;

beforeAll(async () => {
  server = await Server.start(flavor === 'mysql' ? ['--binlog-expire-logs-seconds=7200'] : ['--expire-logs-days=0']);
});
afterAll(() => server.stop());
beforeEach(async () => {
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE other (id INT PRIMARY KEY)');
  reader = await Reader.start(db.address);
  reader.wants = (table) => table === 't';
});
afterEach(() => reader[Symbol.asyncDispose]());

const RESET = flavor === 'mysql' ? 'RESET BINARY LOGS AND GTIDS' : 'RESET MASTER';
const gap = (code: string) => ({ kind: 'gap', code, next: expect.stringContaining('`tandem resync PIPELINE`') });

async function stop() {
  await reader.stop();
  await endDumps(server);
}

/** Files are told apart by the second in which they were begun. */
async function nextSecond() {
  const nowS = () => db.value('SELECT UNIX_TIMESTAMP()');
  const thenS = await nowS();
  await until('the next second', async () => (await nowS()) > thenS);
}

test('positions are ordered, and what has been read is visible, also when the log ends in a rotation', async () => {
  const { log } = reader;
  const places = [reader.position];
  for (const sql of ['INSERT INTO t VALUES (1)', 'FLUSH BINARY LOGS', 'DROP TABLE other', 'FLUSH BINARY LOGS']) {
    await db.query(sql);
    const head = await log.head();
    expect(log.covers(reader.position, head)).toBe(false);
    await reader.batches();
    places.push(reader.position);
    expect(log.covers(await log.head(), reader.position)).toBe(true);
    expect(log.covers(await log.visible(), reader.position)).toBe(true);
  }
  const order = places.map((place) => places.map((other) => log.covers(place, other)));
  expect(order).toEqual(places.map((_, index) => places.map((_, other) => index >= other)));
  expect(log.describe(reader.position)).toMatch(/^binlog\.\d+:\d+ \(GTID \S+\)$/);
});

test('reading can start at the head', async () => {
  await db.query('INSERT INTO t VALUES (1)');
  await reader.stop();
  reader.position = await reader.log.head();
  await db.query('INSERT INTO t VALUES (2)');
  expect(await reader.lines()).toEqual(['+t 2']);
});

test('a quiet source gives empty batches of no age, for as long as it is quiet', async () => {
  await reader.batches();
  const quiet = { changes: [], schemaChange: null, unloggedRows: null, resumable: true, ageMs: 0, large: null };
  for (let beat = 0; beat < 10; beat++) expect(await reader.next()).toMatchObject(quiet);
});

test('the retention is the setting of the server', async () => {
  expect(await reader.log.retentionMs()).toBe(flavor === 'mysql' ? 7_200_000 : null);
  await db.query(
    flavor === 'mysql' ? 'SET GLOBAL binlog_expire_logs_auto_purge = 0' : 'SET GLOBAL expire_logs_days = 2',
  );
  expect(await reader.log.retentionMs()).toBe(flavor === 'mysql' ? null : 172_800_000);
});

test('the position moves while only other tables are written, so a purge does no harm', async () => {
  await db.query('INSERT INTO other VALUES (1); FLUSH BINARY LOGS; INSERT INTO other VALUES (2)');
  expect(await reader.lines()).toEqual([]);
  await stop();
  await purgeLogs(db);
  await db.query('INSERT INTO t VALUES (1)');
  expect(await reader.lines()).toEqual(['+t 1']);
});

test("the position's own file may be purged if it held nothing more", async () => {
  await db.query('INSERT INTO t VALUES (1)');
  await reader.batches();
  await stop();
  await db.query('FLUSH BINARY LOGS; INSERT INTO t VALUES (2)');
  await purgeLogs(db);
  expect(await reader.lines()).toEqual(['+t 2']);
  await reader.stop();
  await db.query('INSERT INTO t VALUES (3)');
  expect(await reader.lines()).toEqual(['+t 3']);
});

test('a purge past the position names both ends of the gap', async () => {
  await stop();
  await db.query('INSERT INTO t VALUES (1); FLUSH BINARY LOGS; INSERT INTO t VALUES (2)');
  await purgeLogs(db);
  const failure = await reader.failure();
  expect(failure).toMatchObject({ ...gap('log_purged'), lines: [] });
  expect(failure.message).toContain(`from ${reader.log.describe(reader.position)} to ${(await logFiles(db))[0]}:4`);
});

test('a damaged position is a gap', async () => {
  await reader.stop();
  for (const position of [
    '',
    '{}',
    reader.position.slice(0, -9),
    reader.position.replace(/"offset":\d+/, '"offset":0'),
  ]) {
    reader.position = position;
    expect(await reader.failure()).toMatchObject(gap('position_damaged'));
  }
});

test('a reset log is a gap, also once it has grown past the position again', async () => {
  await db.query('FLUSH BINARY LOGS');
  await reader.batches();
  await stop();
  await db.query(RESET);
  expect(await reader.failure()).toMatchObject(gap('source_behind'));

  await using first = await Reader.start(db.address);
  await db.query('INSERT INTO t VALUES (1)');
  await first.batches();
  await first.stop();
  await endDumps(server);
  await nextSecond();
  // The same GTID ends at the same offset of a file with the same name.
  await db.query(`${RESET}; INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)`);
  expect(await first.failure()).toMatchObject({ ...gap('log_reset'), lines: [] });
});

// In its first file, the server goes on sending heartbeats from the one that it has deleted.
test.each([1, 2])('a reset is noticed by a reader that is running in file %i', async (file) => {
  await stop();
  await db.query(file === 1 ? RESET : `${RESET}; FLUSH BINARY LOGS`);
  await using running = await Reader.start(db.address);
  await db.query('INSERT INTO t VALUES (1), (2), (3)');
  await running.batches();
  await nextSecond();
  await db.query(`${RESET}; INSERT INTO t VALUES (4)`);
  let failure = await running.failure();
  if (failure.kind === 'transient') failure = await running.failure();
  expect(failure).toMatchObject({ kind: 'gap', lines: [] });
});

test('a restart of the source loses nothing', async () => {
  await db.query('INSERT INTO t VALUES (1)');
  await reader.batches();
  const stopped = server.kill('SIGTERM');
  expect(await reader.failure()).toMatchObject({ kind: 'transient' });
  await stopped;
  await server.launch();
  db = await server.session(db.name);
  await db.query('INSERT INTO t VALUES (2)');
  expect(await reader.lines()).toEqual(['+t 2']);
});

/** Leaves the log as a crash would, while the work was being written to it. */
async function crash(work: () => Promise<unknown>, keep: (events: { start: number; end: number }[]) => number) {
  const file = (await logFiles(db)).at(-1);
  const path = join(server.folder, 'data', file);
  const from = statSync(path).size;
  await work();
  const rows = await db.rows(`SHOW BINLOG EVENTS IN '${file}' FROM ${from}`);
  await server.kill();
  truncateSync(path, keep(rows.map(([, start, , , end]) => ({ start: Number(start), end: Number(end) }))));
  await server.launch();
  db = await server.session(db.name);
}

test.each([
  ['between two events', (events) => events.at(-1).start],
  ['within an event', (events) => events.at(-2).start + 30],
])('a transaction that a crash cut off %s is left out', async (_, keep) => {
  await reader.stop();
  await db.query('INSERT INTO t VALUES (1)');
  await crash(() => db.query(`INSERT INTO t SELECT n + 100 FROM ${numbers(5000)}`), keep);
  await db.query('INSERT INTO t VALUES (2)');
  expect(await reader.lines()).toEqual(['+t 1', '+t 2']);
});

test('a source that lost a commit that was read is a gap', async () => {
  const commitAndRead = () => db.query('INSERT INTO t VALUES (1)').then(() => reader.batches());
  await crash(commitAndRead, (events) => events[0].start);
  await db.query('INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)');
  await reader.stop();
  expect(await reader.failure()).toMatchObject({ ...gap('source_behind'), lines: [] });
});
