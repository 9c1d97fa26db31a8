import * as fc from 'fast-check';
import { afterAll, afterEach, beforeAll, beforeEach, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { Server } from '../../support/server.ts';
import { endDumps, numbers, purgeLogs, Reader } from './reader.ts';

let server: Server;
let db: Database;
let reader: Reader;

beforeAll(async () => {
  server = await Server.start();
});
afterAll(() => server.stop());
beforeEach(async () => {
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY)');
  reader = await Reader.start(db.address);
});
afterEach(() => reader[Symbol.asyncDispose]());

/** Gives the function that ends it. */
async function prepare(id: string, work: string) {
  const session = await db.session();
  await session.query(`XA START ${id}; ${work}; XA END ${id}; XA PREPARE ${id}`);
  return async (outcome: 'COMMIT' | 'ROLLBACK') => {
    await session.query(`XA ${outcome} ${id}`);
    session.close();
  };
}

test('rows come at the commit, and not at all after a rollback', async () => {
  const first = await prepare("X'00ff27','Branch',2147483647", 'INSERT INTO t VALUES (1)');
  const second = await prepare("X'00ff27','branch',2147483647", 'INSERT INTO t VALUES (2)');
  const empty = await prepare("'reads'", 'SELECT * FROM t');
  await db.query("XA START 'one'; INSERT INTO t VALUES (3); XA END 'one'; XA COMMIT 'one' ONE PHASE");
  expect(await reader.lines()).toEqual(['+t 3']);
  await second('ROLLBACK');
  await empty('COMMIT');
  await first('COMMIT');
  expect(await reader.lines()).toEqual(['+t 1']);
});

test('a restart between prepare and commit loses nothing and repeats nothing', async () => {
  const end = await prepare("'a'", 'INSERT INTO t VALUES (1)');
  await (await prepare("'b'", 'INSERT INTO t VALUES (2)'))('COMMIT');
  await db.query('FLUSH BINARY LOGS; CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO t VALUES (3)');
  expect(await reader.lines()).toEqual(['+t 2', 'create u', '+t 3']);
  for (let restart = 0; restart < 2; restart++) {
    await reader.stop();
    expect(await reader.lines()).toEqual([]);
  }
  await reader.stop();
  await end('COMMIT');
  expect(await reader.lines()).toEqual(['+t 1']);
  expect(JSON.parse(reader.position).restart).toBeUndefined();
});

test('a large prepared transaction waits on disk while others pass', async () => {
  await db.query('CREATE TABLE wide (id INT PRIMARY KEY, pad BLOB)');
  const end = await prepare("'big'", `INSERT INTO wide SELECT n, REPEAT('x', 10000) FROM ${numbers(600)}`);
  await db.query('INSERT INTO t VALUES (1)');
  expect(await reader.lines()).toEqual(['create wide', '+t 1']);
  await end('COMMIT');
  expect(await reader.lines()).toHaveLength(600);
});

test('a commit whose prepare has been purged is reported, and a rollback is not', async () => {
  const committed = await prepare("'a'", 'INSERT INTO t VALUES (1)');
  const rolledBack = await prepare("'b'", 'INSERT INTO t VALUES (2)');
  await db.query('FLUSH BINARY LOGS');
  await reader.batches();
  await reader.stop();
  await endDumps(server);
  await purgeLogs(db);
  await rolledBack('ROLLBACK');
  await committed('COMMIT');
  await db.query('INSERT INTO t VALUES (3)');
  expect(await reader.lines()).toEqual(['unlogged', '+t 3']);
});

test('any mix of prepares, commits, rotations and restarts gives each committed row once, in order', async () => {
  const steps = await fc.sample(fc.tuple(fc.nat(6), fc.nat(9)), { seed: 7, numRuns: 120 });
  const open = [];
  const expected = [];
  const read = [];
  for (const [id, [action, pick]] of steps.entries()) {
    if (action <= 1) {
      open.push({ id, end: await prepare(`'x${id}'`, `INSERT INTO t VALUES (${id})`) });
    } else if (action <= 3 && open.length > 0) {
      const [chosen] = open.splice(pick % open.length, 1);
      await chosen.end(pick < 8 ? 'COMMIT' : 'ROLLBACK');
      if (pick < 8) expected.push(`+t ${chosen.id}`);
    } else if (action <= 5) {
      await db.query(`INSERT INTO t VALUES (${id})${pick < 2 ? '; FLUSH BINARY LOGS' : ''}`);
      expected.push(`+t ${id}`);
    } else {
      await reader.stop();
      read.push(...(await reader.lines()));
    }
  }
  for (const { end } of open) await end('ROLLBACK');
  expect([...read, ...(await reader.lines())]).toEqual(expected);
});
