import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { FaultProxy } from '../../support/proxy.ts';
import { flavor, Server } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { numbers, Reader } from '../binlog/reader.ts';
import { openSnapshot, scanAll, shapeOf, streamAfter } from './copy.ts';

let server: Server;
let db: Database;
let reader: Reader;

beforeAll(async () => {
  const plugin = flavor === 'mysql' ? ['--plugin-load-add=semisync_source.so'] : [];
  server = await Server.start(['--transaction-isolation=READ-COMMITTED', ...plugin]);
});
afterAll(() => server.stop());
beforeEach(async () => {
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY, pad BLOB); CREATE TABLE m (id INT PRIMARY KEY)');
  reader = new Reader(db.address);
});
afterEach(() => reader[Symbol.asyncDispose]());

const fill = (count: number, bytes: number) => `INSERT INTO t SELECT n, REPEAT('x', ${bytes}) FROM ${numbers(count)}`;

test('a scan gives the rows after a key, in order and in chunks, and more scans than readers take turns', async () => {
  await db.query(fill(2000, 1000));
  const startUs = Number(await db.value('SELECT UNIX_TIMESTAMP()')) * 1e6;
  await using snapshot = await openSnapshot(reader);
  expect(snapshot.timeUs).toBeGreaterThanOrEqual(startUs);
  await db.query('DELETE FROM t');
  const afters = [0, 9, 1500, 1999, 2000];
  const scans = afters.map((after) => Array.fromAsync(snapshot.scan(shapeOf(reader, 't'), [String(after)])));
  for (const [index, chunks] of (await Promise.all(scans)).entries()) {
    const after = afters[index];
    expect(chunks.flat().map(([id]) => Number(id))).toEqual(
      Array.from({ length: 2000 - after }, (_, n) => after + n + 1),
    );
    expect(chunks.every((rows) => rows.length < 1000)).toBe(true);
  }
});

test('a table that is rebuilt under the snapshot is a schema fault, and the others can still be read', async () => {
  await db.query(`${fill(1, 1)}; INSERT INTO m VALUES (1)`);
  await using snapshot = await openSnapshot(reader, { locking: 'none', readers: 1 });
  await db.query('ALTER TABLE t MODIFY id BIGINT; DELETE FROM m');
  await expect(scanAll(snapshot, reader, 't')).rejects.toMatchObject({ kind: 'schema' });
  expect(await scanAll(snapshot, reader, 'm')).toEqual(['1']);
});

test('a scan that is left early costs its connection, and with the last one the snapshot is lost', async () => {
  await db.query(fill(500, 60_000));
  await using snapshot = await openSnapshot(reader);
  for (let left = 2; left > 0; left--) {
    expect(await scanAll(snapshot, reader, 'm')).toEqual([]);
    for await (const _ of snapshot.scan(shapeOf(reader, 't'), null)) break;
  }
  await expect(scanAll(snapshot, reader, 'm')).rejects.toMatchObject({ kind: 'transient', code: 'snapshot_lost' });
});

test('a scan whose connection falls silent fails, while one that the server is working on waits', async () => {
  await db.query(fill(200, 60_000));
  using proxy = await FaultProxy.start(server.port);
  await using behindProxy = new Reader({ ...db.address, port: proxy.port });
  await using stalled = await openSnapshot(behindProxy);
  await using patient = await openSnapshot(reader, { lockTimeoutMs: 600_000 });
  using holder = await db.session();
  await holder.query('LOCK TABLES m WRITE');
  const waiting = scanAll(patient, reader, 'm');
  proxy.after(2_000_000, () => proxy.stall()).then(() => proxy.heal());
  await expect(scanAll(stalled, behindProxy, 't')).rejects.toMatchObject({ kind: 'transient' });
  await holder.query('UNLOCK TABLES');
  expect(await waiting).toEqual([]);
});

test.each(['minimal', 'extended', 'none'])('%s: under load, scans and stream meet with no gap', async (locking) => {
  let nextId = 0;
  let writing = true;
  const load = [false, false, true].map(async (usesXa) => {
    using session = await db.session();
    while (writing) {
      const id = ++nextId;
      const insert = `INSERT INTO m VALUES (${id})`;
      const xa = `XA START '${id}'; ${insert}; XA END '${id}'; XA PREPARE '${id}'; XA COMMIT '${id}'`;
      // Monitoring of this kind shares the server's variables for a snapshot's position.
      await session.query(usesXa && id % 5 === 0 ? xa : `${insert}; SHOW STATUS LIKE 'binlog_snap%'`);
    }
  });
  const copies = [];
  for (let round = 0; round < 5; round++) {
    await using snapshot = await openSnapshot(reader, { locking });
    copies.push({ snapshot, scans: await Promise.all([1, 2].map(() => scanAll(snapshot, reader, 'm'))) });
  }
  writing = false;
  await Promise.all(load);
  for (const { snapshot, scans } of copies) {
    const streamed = (await streamAfter(snapshot, reader)).map((line) => line.replace('+m ', ''));
    for (const scanned of scans) {
      expect(new Set([...scanned, ...streamed]).size).toBe(nextId);
      if (snapshot.exact) expect(scanned.length + streamed.length).toBe(nextId);
    }
  }
});

test('a commit that waits for a semi-sync acknowledgement is not visible, and not lost', async () => {
  const setting = `GLOBAL rpl_semi_sync_${flavor === 'mysql' ? 'source' : 'master'}`;
  await db.query(`SET ${setting}_timeout = 600000, ${setting}_wait_point = AFTER_SYNC, ${setting}_enabled = 1`);
  await using streaming = await Reader.start(db.address);
  using writer = await db.session();
  const committing = writer.query('INSERT INTO m VALUES (1)');
  await until('the row to be read', async () => (await streaming.next()).changes.length > 0);
  expect(reader.log.covers(await reader.log.visible(), streaming.position)).toBe(false);
  expect(reader.log.covers(await reader.log.head(), streaming.position)).toBe(true);

  const started = await reader.snapshots.start(30_000, new AbortController().signal);
  await using unlocked = await openSnapshot(reader, { locking: flavor === 'mysql' ? 'none' : 'minimal' });
  const locking = openSnapshot(reader, { locking: 'extended', lockTimeoutMs: 300 });
  await expect(locking).rejects.toMatchObject({ code: 'lock_timeout', message: expect.stringContaining('INSERT') });
  await db.query(`SET ${setting}_enabled = 0`);
  await committing;
  expect(reader.log.covers(await reader.log.visible(), streaming.position)).toBe(true);
  expect(await scanAll(unlocked, reader, 'm')).toEqual([]);
  expect([await streamAfter(unlocked, reader), await streamAfter(started, reader)]).toEqual([['+m 1'], ['+m 1']]);
});
