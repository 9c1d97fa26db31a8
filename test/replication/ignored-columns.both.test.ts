import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { type Link, numbers, useServers } from '../support/pair.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';

const servers = useServers();
/** Each link's secrets hold its own database's name. */
const SECRET = "CONCAT('secret-', DATABASE())";
const COLUMNS = '(id INT PRIMARY KEY, pan VARCHAR(60) NOT NULL, note VARCHAR(60))';
const table = (name: string) =>
  `CREATE TABLE ${name} ${COLUMNS}; INSERT INTO ${name} SELECT n, ${SECRET}, 'plain' FROM ${numbers(5)}`;
const insert = (name: string, id: number) => `INSERT INTO ${name} VALUES (${id}, ${SECRET}, 'plain')`;
const ignoring = (...names: string[]) => ({ ignore_columns: names });
const SWAP = 'RENAME COLUMN pan TO note, RENAME COLUMN note TO pan';

/** The target's binlog has every value that was ever written there, and the state folder has the DLQ. */
function expectNoSecret({ source, target, agent }: Link) {
  const filesIn = (folder: string, pattern: RegExp) =>
    readdirSync(folder, { recursive: true, encoding: 'utf8' })
      .filter((name) => pattern.test(name))
      .map((name) => readFileSync(join(folder, name), 'latin1'));
  const logged = filesIn(join(target.server.folder, 'data'), /^binlog\.\d+$/).join();
  expect(logged.includes(target.name)).toBe(true);
  const kept = filesIn(agent.folder, /state\.db(-wal)?$/).join() + agent.output;
  expect([logged, kept].map((text) => text.includes(`secret-${source.name}`))).toEqual([false, false]);
}

async function held(link: Link, name: string) {
  const problemIn = ({ tables }) => tables.find((one) => one.name === name)?.problem;
  return problemIn(await link.until(`${name} to be held`, problemIn));
}

async function reload(link: Link, settings: object) {
  link.agent.rewrite(link.config(settings));
  expect(await link.agent.cli('reload')).toMatchObject({ code: 0 });
}

test.each([
  ['mirror', 'running', 'RENAME COLUMN pan TO card', 'card', ['id', 'note']],
  ['mirror', 'stopped', 'CHANGE pan card VARCHAR(70) NOT NULL', 'card', ['id', 'note']],
  ['mirror', 'running', SWAP, 'note', ['id', 'pan']],
  ['manual', 'stopped', SWAP, 'note', ['id']],
  ['mirror', 'stopped', 'RENAME COLUMN pan TO card, ADD pan INT', 'card', ['id', 'note', 'pan']],
  ['manual', 'running', 'DROP note, RENAME COLUMN pan TO note', 'note', ['id']],
])('a %s pipeline that is %s holds the table after %s', async (schema, state, clauses, renamed, columns) => {
  await using link = await servers.link(`${table('t')}; CREATE TABLE other (id INT PRIMARY KEY)`);
  await link.start({ schema, tables: { t: ignoring('pan'), other: {} } });
  const rename = () =>
    link.source.query(`${insert('t', 6)}; ALTER TABLE t ${clauses};
      UPDATE t SET id = 7 WHERE id = 6; DELETE FROM t WHERE id = 1; INSERT INTO other VALUES (1)`);
  await (state === 'running' ? rename() : link.whileStopped(rename));
  await link.expectEqual({ tables: ['other'] });
  expect(await held(link, 't')).toMatchObject({
    code: 'ignored_column_renamed',
    next: expect.stringContaining(`List ${renamed} under \`tables.t.ignore_columns\``),
  });
  await link.whileStopped(async () => {});
  await link.agent.wait();
  await held(link, 't');

  await reload(link, { schema, tables: { t: ignoring(renamed), other: {} } });
  await link.expectEqual({ tables: ['t'], columns });
  expectNoSecret(link);
});

test('a config that is changed with the column, ahead of the stream, lets nothing out of the backlog', async () => {
  await using link = await servers.link(table('t'));
  await link.start({ schema: 'mirror', tables: { t: ignoring('pan') } });
  await link.whileStopped(async () => {
    await link.source.query(`${insert('t', 6)}; ALTER TABLE t RENAME COLUMN pan TO tmp; ${insert('t', 7)};
      ALTER TABLE t RENAME COLUMN note TO pan, RENAME COLUMN tmp TO note; ${insert('t', 8)}`);
    link.agent.rewrite(link.config({ schema: 'mirror', tables: { t: ignoring('note') } }));
  });
  await link.expectEqual({ columns: ['id', 'pan'] });
  expectNoSecret(link);
});

test.each([
  ['mirror', 'RENAME TABLE t TO u'],
  ['manual', `RENAME TABLE t TO u; CREATE TABLE t ${COLUMNS}`],
  ['mirror', 'CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t'],
])('a %s pipeline holds the table that has the column after %s', async (schema, sql) => {
  await using link = await servers.link(table('t'));
  await link.start({ schema, tables: { t: ignoring('pan'), '*': {} } });
  await link.source.query(`${sql}; ${insert('u', 6)}`);
  await link.agent.wait();
  expect((await held(link, 'u')).next).toContain('List pan under `tables.u.ignore_columns`');

  await reload(link, { schema, tables: { t: ignoring('pan'), u: ignoring('pan'), '*': {} } });
  await link.expectEqual({ columns: ['id', 'note'] });
  expectNoSecret(link);
});

test.each(['mirror', 'manual'])('online schema changes keep the column out of a %s pipeline', async (schema) => {
  await using link = await servers.link(table('t'));
  await link.start({ schema, tables: { t: ignoring('pan'), '*': {} } });
  const swapIn = (create: string, id: number) =>
    link.source.query(`${create}; INSERT INTO _t_gho SELECT * FROM t;
      RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del; ${insert('t', id)}`);
  await swapIn('CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD KEY (note)', 6);
  await link.expectEqual({ columns: ['id', 'note'] });

  await swapIn('CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho RENAME COLUMN pan TO card', 7);
  await link.agent.wait();
  expect((await held(link, 't')).next).toContain('List card under');
  await reload(link, { schema, tables: { t: ignoring('card'), '*': {} } });
  await link.expectEqual({ columns: ['id', 'note'] });

  // No statement ties this name to the last one.
  await swapIn(`CREATE TABLE _t_gho ${COLUMNS}`, 8);
  await link.agent.wait();
  expect((await held(link, 't')).next).toContain('List pan under');
  await reload(link, { schema, tables: { t: ignoring('pan'), '*': {} } });
  await link.expectEqual({ columns: ['id', 'note'] });
  expectNoSecret(link);
});

test.each(['waits', 'is killed'])('names that are swapped while the first copy %s let nothing out', async (what) => {
  const busy = ['a', 'b', 'c', 'd'];
  const rows = (name: string) => `INSERT INTO ${name} SELECT n, REPEAT('x', 100000) FROM ${numbers(80)}`;
  const definition = (name: string) => `CREATE TABLE ${name} (id INT PRIMARY KEY, pad LONGTEXT)`;
  await using link = await servers.link(
    [...busy.map(definition), ...busy.map(rows), table('t'), table('u')].join('; '),
  );
  // Every reader is held up by one of these, so table t has yet to be read.
  await link.target.query(busy.map(definition).join('; '));
  const blocker = await link.target.session();
  await blocker.query(`BEGIN; ${busy.map((name) => `INSERT INTO ${name} (id) VALUES (1)`).join('; ')}`);
  await link.launch({ tables: { t: ignoring('pan'), u: ignoring('pan'), '*': {} } });
  await until('the copy to begin', () => link.agent.output.includes('Copying tables'));
  if (what === 'is killed') await link.agent.kill();
  await link.source.query(`ALTER TABLE t ${SWAP}; RENAME TABLE u TO w`);
  await blocker.query('ROLLBACK');
  if (what === 'is killed') await link.agent.launch();
  await link.agent.wait();
  await held(link, 't');
  await held(link, 'w');
  expectNoSecret(link);
});

test('a dropped column, a new one, and a glob whose tables need not have the name hold nothing', async () => {
  await using link = await servers.link(`${table('t')}; ${table('u')}; CREATE TABLE bare (id INT PRIMARY KEY)`);
  await link.start({ schema: 'mirror', tables: { '*': ignoring('pan') } });
  await link.source.query(`ALTER TABLE u ADD early INT DEFAULT 4 AFTER id; RENAME TABLE u TO w;
    CREATE TABLE late (id INT PRIMARY KEY); INSERT INTO late VALUES (1)`);
  await link.whileStopped(() =>
    link.source.query(`ALTER TABLE t DROP pan, ADD n INT DEFAULT 3; ALTER TABLE w DROP pan;
      INSERT INTO t VALUES (6, 'plain', 5); INSERT INTO bare VALUES (1)`),
  );
  await link.expectEqual();
  await link.whileStopped(() => link.source.query('DELETE FROM t WHERE id = 1'));
  await link.expectEqual();
  expectNoSecret(link);
});

test('under load and through a crash, other columns come and go and the ignored one is renamed', async () => {
  await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY, pan VARCHAR(60), v INT);
    INSERT INTO t SELECT n, ${SECRET}, n FROM ${numbers(300)}`);
  await link.start({ schema: 'mirror', tables: { t: ignoring('pan') } });
  await using traffic = new Traffic(link.source, churn(400));
  for (const clause of ['ADD a VARCHAR(60) DEFAULT 8 FIRST', 'RENAME COLUMN a TO b']) {
    await link.source.query(`ALTER TABLE t ${clause}`);
    await traffic.advance(50);
  }
  await link.agent.wait();
  expect((await link.agent.status()).tables[0].problem).toBeNull();
  await link.source.query('ALTER TABLE t RENAME COLUMN pan TO b, RENAME COLUMN b TO pan');
  await link.agent.kill();
  await link.agent.launch();
  await held(link, 't');
  await reload(link, { schema: 'mirror', tables: { t: ignoring('b') } });
  await traffic.advance(50);
  await traffic.stop();
  await link.expectEqual({ columns: ['id', 'pan', 'v'] });
  expectNoSecret(link);
});

test('a name that matches no column is refused at first, and holds its table later', async () => {
  await using link = await servers.link(table('t'));
  for (const pattern of ['t', '*']) {
    await using agent = await Agent.prepare(link.config({ tables: { [pattern]: ignoring('pam') } }));
    const { findings } = (await agent.json('check')).pipelines[0];
    expect(findings).toContainEqual(expect.objectContaining({ level: 'error', code: 'column_unknown' }));
    expect(await agent.cli('run')).toMatchObject({ code: 2, stderr: expect.stringContaining('column pam to ignore') });
  }

  await link.start({ tables: { t: ignoring('pan') } });
  await reload(link, { tables: { t: ignoring('pam') } });
  await link.source.query(insert('t', 6));
  await link.agent.wait();
  expect((await held(link, 't')).code).toBe('column_unknown');
  await reload(link, { tables: { t: ignoring('pan') } });
  await link.expectEqual({ columns: ['id', 'note'] });
  expectNoSecret(link);
});

test('a renamed column is copied once the config no longer ignores its old name', async () => {
  await using link = await servers.link(table('t'));
  await link.start({ schema: 'mirror', tables: { t: ignoring('pan') } });
  await link.source.query('ALTER TABLE t RENAME COLUMN pan TO card');
  expect((await held(link, 't')).next).toContain('take t.pan out of `ignore_columns`');
  await reload(link, { schema: 'mirror' });
  await link.expectEqual();
});

test('a renamed column that another rule names holds the table, or shows as drift', async () => {
  await using link = await servers.link(`${table('t')}; ${table('u')}`);
  await link.start({ tables: { t: { key: ['id'] }, u: { rename_columns: { note: 'memo' } } } });
  await link.source.query('ALTER TABLE t RENAME COLUMN id TO uid; ALTER TABLE u RENAME COLUMN note TO remark');
  await link.agent.wait();
  expect((await held(link, 't')).code).toBe('key_column_unusable');
  expect((await link.agent.status()).tables[1].drift.join()).toContain('remark');
});
