import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, test } from 'vitest';
import { MIGRATIONS } from '../src/state/migrations.ts';
import { State } from '../src/state/state.ts';
import { scratchFolder } from './support/scratch.ts';

const open = (folder: string) => State.open(folder, Date.now);

function edit(folder: string, sql: string) {
  const file = new Sqlite(join(folder, 'state.db'));
  file.exec(sql).close();
}

test('records outlast a restart, and a later migration runs once and keeps them', () => {
  const folder = scratchFolder();
  const first = open(folder);
  first.pipeline('p').update({ checkpoint: 'here', version: 7 });
  first.pipeline('p').marks.add('t', ['\0\xff'], 3);
  first.close();
  MIGRATIONS.push('CREATE TABLE later (n INTEGER)');
  try {
    open(folder).close();
    const second = open(folder);
    expect(second.id).toBe(first.id);
    expect(second.pipeline('p').record).toMatchObject({ checkpoint: 'here', version: 7 });
    expect([second.pipeline('p').marks.has('t', '\0\xff'), second.pipeline('p').marks.has('t', '\0')]).toEqual([
      true,
      false,
    ]);
    second.close();
  } finally {
    MIGRATIONS.pop();
  }
  expect(() => open(folder)).toThrow(expect.objectContaining({ code: 'state_too_new' }));
});

test("another program's file, a damaged record and a second agent are each refused", () => {
  const foreign = scratchFolder();
  edit(foreign, 'CREATE TABLE theirs (n)');
  expect(() => open(foreign)).toThrow('another program');

  const folder = scratchFolder();
  const state = open(folder);
  expect(() => open(folder)).toThrow(expect.objectContaining({ code: 'state_in_use' }));
  edit(folder, `INSERT INTO pipelines VALUES ('p', '{"checkpoint": 5}')`);
  expect(() => state.pipeline('p')).toThrow(expect.objectContaining({ code: 'state_damaged' }));
  state.close();
});
