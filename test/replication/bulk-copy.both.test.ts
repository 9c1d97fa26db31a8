import { cpSync, rmSync } from 'node:fs';
import { expect, test } from 'vitest';
import { readPaths } from '../../agent/config/paths.ts';
import type { Database } from '../support/database.ts';
import { type Link, numbers, useServers } from '../support/pair.ts';
import { until } from '../support/until.ts';

const servers = useServers();

/** `t` has twice the rows from which indexes are postponed, because the server's estimate can be far too low. */
const SCHEMA = `CREATE TABLE parents (id INT PRIMARY KEY, code INT, KEY by_code (code));
  INSERT INTO parents VALUES (1, 1);
  CREATE TABLE t (id INT PRIMARY KEY, v INT, u INT, parent INT, note VARCHAR(9), UNIQUE KEY by_u (u),
    KEY by_parent (parent), KEY by_v (v DESC, note(3)) COMMENT 'é, it''s', KEY by_note (note),
    CONSTRAINT to_parent FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE);
  INSERT INTO t SELECT n, n % 7, -n, IF(n % 1000 = 0, 1, NULL), IF(n % 2, 'é', NULL) FROM ${numbers(100_000)};
  ANALYZE TABLE t`;

const indexes = async (db: Database) =>
  (await db.rows('SHOW CREATE TABLE t'))[0][1]
    .split('\n')
    .filter((line: string) => line.includes(' KEY '))
    .map((line: string) => line.replace(/,$/, ''))
    .sort();

const executions = async ({ target }: Link) =>
  Number((await target.rows("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'"))[0][1]);

/**
 * Starts a copy that a transaction on the target holds up between its rows and its indexes. Until that transaction has
 * begun, an uncommitted row of another table keeps the copy from ending.
 */
async function heldBeforeIndexes(link: Link, settings: object, onceCopying = async () => {}) {
  for (const side of [link.source, link.target]) await side.query('CREATE TABLE gate (id INT PRIMARY KEY)');
  await link.source.query('INSERT INTO gate VALUES (1)');
  using gate = await link.target.session();
  await gate.query('BEGIN; INSERT INTO gate VALUES (1)');
  await link.launch(settings);
  await until('the first rows', () => link.target.value('SELECT 1 FROM t LIMIT 1'));
  await onceCopying();
  const blocker = await link.target.session();
  await blocker.query('BEGIN; SELECT 1 FROM t LIMIT 1');
  await gate.query('ROLLBACK');
  await until('the build to start', () => link.agent.output.includes('Building the indexes'));
  return blocker;
}

test('a large table is inserted in bulk, and gets its plain indexes before the stream, also after a crash', async () => {
  await using link = await servers.link(SCHEMA);
  const before = await executions(link);
  using blocker = await heldBeforeIndexes(link, { schema: 'mirror', stamp: { commit_time: 'at' } });
  expect(await executions(link)).toBeGreaterThan(before);
  const wanted = await indexes(link.source);
  expect(await indexes(blocker)).toEqual(wanted.filter((line: string) => !/by_v|by_note/.test(line)));
  expect(await link.agent.status()).toMatchObject({ state: 'copying', notices: [], snapshot: { tables_done: 2 } });

  await link.agent.kill();
  await link.source.query('ALTER TABLE t DROP KEY by_note; DELETE FROM parents');
  await blocker.query('ROLLBACK');
  await link.agent.launch();
  await link.expectEqual();
  expect(await indexes(link.target)).toEqual(await indexes(link.source));
  expect(await link.target.value('SELECT COUNT(*) FROM t WHERE at IS NULL')).toBe(0);
  expect(link.agent.output).not.toContain('copies the table again');
});

test('a user who may not alter tables keeps the indexes, and a refused row holds up no other', async () => {
  await using link = await servers.link(
    `${SCHEMA}; SET sql_mode = ''; ALTER TABLE t ADD e ENUM('a') DEFAULT 'a'; UPDATE t SET e = 'b' WHERE id = 9`,
  );
  await link.target.query(`CREATE USER plain;
    GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, REFERENCES ON ${link.target.name}.* TO plain`);
  await link.start({ target: link.target.url.replace('root', 'plain') });
  await link.expectEqual();
  expect(await indexes(link.target)).toEqual(await indexes(link.source));
});

test('an older state that skips the end of the copy still builds the indexes', async () => {
  await using link = await servers.link(SCHEMA);
  const folders = () => [readPaths(link.agent.configFile, {}).stateDir, `${link.agent.folder}/older`];
  const filter = (path: string) => !path.endsWith('.sock');
  using blocker = await heldBeforeIndexes(link, {}, async () => {
    await link.agent.kill();
    const [state, older] = folders();
    cpSync(state, older, { recursive: true, filter });
    await link.agent.launch();
  });
  await link.agent.kill();
  const building = "SELECT id FROM information_schema.processlist WHERE info LIKE 'ALTER TABLE%'";
  for (const [id] of await link.target.rows(building)) await link.target.query(`KILL ${id}`).catch(() => {});
  await blocker.query('ROLLBACK');
  const [state, older] = folders();
  rmSync(state, { recursive: true });
  cpSync(older, state, { recursive: true });
  await link.agent.launch();
  await link.expectEqual();
  expect(link.agent.output).toContain('state_behind');
  expect(await indexes(link.target)).toEqual(await indexes(link.source));
});
