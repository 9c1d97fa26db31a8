import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Database } from '../../support/database.ts';
import { Server } from '../../support/server.ts';
import { Reader } from './reader.ts';

let server: Server;
let db: Database;
let position: string;

// 400 MB of log in one transaction.
const ROWS = 400_000;

beforeAll(async () => {
  server = await Server.start();
  db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY, pad BLOB) ENGINE = MyISAM');
  await using reader = await Reader.start(db.address);
  position = reader.position;
  await db.query(`INSERT INTO t SELECT seq, REPEAT('x', 1000) FROM seq_1_to_${ROWS}`);
});
afterAll(() => server.stop());

async function readInChild(fileBlocks: number | 'unlimited') {
  // Left alone, the runtime lets garbage take some hundred MB before it collects any.
  const heap = ['--max-semi-space-size=8', '--max-old-space-size=64'];
  const command = [
    process.execPath,
    ...heap,
    join(import.meta.dirname, 'read-large.ts'),
    JSON.stringify(db.address),
    position,
  ];
  const { stdout } = await promisify(execFile)('sh', ['-c', `ulimit -f ${fileBlocks}; exec "$@"`, 'sh', ...command]);
  return JSON.parse(stdout);
}

test('a transaction needs far less memory than its size', async () => {
  const { rows, fault, grownMb } = await readInChild('unlimited');
  expect([rows, fault]).toEqual([ROWS, null]);
  expect(grownMb).toBeLessThan(150);
});

test('a spool that runs out of room is a clear stop, with no part of the transaction', async () => {
  const fault = { kind: 'fatal', code: 'spool_full', message: expect.stringContaining('the disk is full') };
  expect(await readInChild(20_000)).toMatchObject({ rows: 0, fault });
});
