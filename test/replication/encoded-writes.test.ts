import { expect, test } from 'vitest';
import { Lanes } from '../../src/engine/core/lanes.ts';
import { EncodedWrite } from '../../src/engine/core/queued-write.ts';
import { SILENT, systemRuntime } from '../../src/runtime/system-runtime.ts';
import { Reader } from '../mysql/binlog/reader.ts';
import { EncodedChange } from '../simulation/encoded-change.ts';
import { Server } from '../support/server.ts';

const shape = { name: 't', key: [0], routing: [] };

test('a write that waits while the log goes on lets go of the log, and keeps its row', () => {
  const lanes = new Lanes(4, { writer: () => ({}) }, systemRuntime(SILENT), {});
  const queue = (id: string) => {
    const change = new EncodedChange({ shape, timeUs: 1, before: [id, 'a'], after: [id, 'b'] });
    const write = new EncodedWrite(shape, change, 1);
    lanes.submit([write]);
    return write;
  };
  const old = queue('1');
  lanes.noteRead(4 * 2 ** 20);
  const recent = queue('2');
  expect(old.encoded).toBeDefined();
  lanes.noteRead(2 ** 20);
  expect([old.encoded, old.row, old.changed]).toEqual([undefined, ['1', 'b'], [1]]);
  expect(recent.encoded).toBeDefined();
});

test('only rows that a checksum covers stay encoded', async () => {
  await using server = await Server.start();
  const db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY)');
  await using reader = await Reader.start(db.address);
  await db.query('INSERT INTO t VALUES (1); SET GLOBAL binlog_checksum = NONE; INSERT INTO t VALUES (2)');
  const changes = (await reader.batches()).flatMap((batch) => batch.changes);
  expect(changes.map(({ after, encoded }) => [after, encoded !== undefined])).toEqual([
    [['1'], true],
    [['2'], false],
  ]);
});
