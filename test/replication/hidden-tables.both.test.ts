import { expect, test } from 'vitest';
import { differences } from '../support/compare.ts';
import { type Link, numbers, useServers } from '../support/pair.ts';
import { until } from '../support/until.ts';

const servers = useServers();

let users = 0;

/** Tables a and b, and a source's user who has a grant for each. */
async function linkWithGrants() {
  const user = `reader${++users}`;
  const account = `${user}@'127.0.0.1'`;
  const link = await servers.link(`CREATE TABLE a (id INT PRIMARY KEY, v INT); CREATE TABLE b LIKE a;
    INSERT INTO a VALUES (1, 0), (2, 0); INSERT INTO b VALUES (1, 0); CREATE USER ${account};
    GRANT REPLICATION SLAVE, REPLICATION CLIENT, RELOAD ON *.* TO ${account};
    GRANT SELECT ON a TO ${account}; GRANT SELECT ON b TO ${account}`);
  return { link, account, source: link.source.url.replace('root', user) };
}

const states = async (link: Link) =>
  (await link.agent.status()).tables.map(({ name, state, problem }) => `${name} ${problem?.code ?? state}`);

const HELD = ['a table_unreadable', 'b streaming'];

test.each([
  ['a named table', ['a', 'b'], ''],
  ['a table under a glob', ['*'], ''],
  ['a column', ['*'], 'SELECT (id)'],
])('%s that loses its grant is held, also over a restart, and levelled once it is back', async (_, tables, left) => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  await link.start({ source, tables });
  await link.source.query(`REVOKE SELECT ON a FROM ${account}${left && `; GRANT ${left} ON a TO ${account}`}`);
  await link.agent.wait();
  expect(await states(link)).toEqual(HELD);
  expect((await link.agent.cli('status', '--check')).code).toBe(1);
  await link.whileStopped(() =>
    link.source.query(
      'UPDATE a SET v = 1; DELETE FROM a WHERE id = 2; INSERT INTO a VALUES (3, 3); UPDATE b SET v = 1',
    ),
  );
  await link.agent.wait();
  expect(await states(link)).toEqual(HELD);
  expect(await differences(link.source, link.target, { tables: ['b'] })).toEqual([]);
  await link.source.query(`GRANT SELECT ON a TO ${account}`);
  await link.expectEqual();
  expect(await states(link)).toEqual(['a streaming', 'b streaming']);
});

test('a read that meets the revoked grant first does not stop the pipeline', async () => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  await link.start({ source });
  // A change that is logged in part is read from the source.
  await link.source.query(`REVOKE SELECT ON a FROM ${account}; SET binlog_row_image = MINIMAL; UPDATE a SET v = 1`);
  await link.until('the hold', ({ tables }) => tables[0].state === 'held');
  await link.source.query(`GRANT SELECT ON a TO ${account}`);
  await link.expectEqual();
});

test.each([
  ['DROP TABLE a', 'manual'],
  ['RENAME TABLE a TO old_a', 'manual'],
  ['DROP TABLE a', 'mirror'],
])('after %s in a %s pipeline the table is not held, though its grant goes too', async (statement, schema) => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  await link.start({ source, schema, tables: ['a', 'b'] });
  await link.whileStopped(() => link.source.query(`${statement}; REVOKE SELECT ON a FROM ${account}`));
  await link.agent.wait();
  expect(await states(link)).toEqual(['b streaming']);
});

test('a named table that the user cannot see is held, though it was never copied', async () => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  await link.source.query(`REVOKE SELECT ON a FROM ${account}`);
  await link.start({ source, tables: ['b'] });
  link.agent.rewrite(link.config({ source, tables: ['a', 'b'] }));
  await link.agent.cli('reload');
  await link.agent.wait();
  expect(await states(link)).toEqual(HELD);
  await link.source.query(`GRANT SELECT ON a TO ${account}`);
  await link.expectEqual();
});

test('a table that one of two merged sources hides keeps its rows', async () => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  using other = await servers.source.database();
  await other.query('CREATE TABLE a (id INT PRIMARY KEY, v INT); INSERT INTO a VALUES (10, 0)');
  await link.start({ source: [source, other.url] });
  await link.source.query(`REVOKE SELECT ON a FROM ${account}`);
  await link.agent.wait();
  expect(await states(link)).toEqual(HELD);
  await link.source.query(`INSERT INTO a VALUES (3, 0); GRANT SELECT ON a TO ${account}`);
  await link.agent.wait();
  expect((await link.target.rows('SELECT id FROM a ORDER BY id')).flat()).toEqual([1, 2, 3, 10]);
});

/** Waits until the pipeline or one of its tables names a missing grant, and follows the advice. */
async function grantAgain(link: Link, grant: string) {
  const problemIn = (status) => status.problem ?? status.tables.find(({ problem }) => problem)?.problem;
  const status = await link.until('a stop or a hold', problemIn);
  expect(problemIn(status).next).toMatch(/grant/i);
  expect((await link.agent.cli('status', '--check')).code).toBe(1);
  await link.source.query(grant);
  if ((await link.agent.status()).state === 'stopped') await link.agent.cli('resume', 'main');
}

test.each(['manual', 'mirror'])("a %s pipeline loses nothing when the whole database's grant goes", async (schema) => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  const grant = `GRANT SELECT ON ${link.source.name}.* TO ${account}`;
  await link.source.query(`REVOKE SELECT ON a FROM ${account}; REVOKE SELECT ON b FROM ${account}; ${grant}`);
  await link.start({ source, schema });
  await link.source.query(`REVOKE SELECT ON ${link.source.name}.* FROM ${account}`);
  // A session keeps the privileges that it had on its database.
  const sessions = `SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '${new URL(source).username}' AND DB IS NOT NULL`;
  for (const [id] of await link.source.rows(sessions))
    await link.source.query(`KILL ${id}`).catch((error) => expect(error.code).toBe('ER_NO_SUCH_THREAD'));
  await link.source.query('UPDATE a SET v = 1; DELETE FROM a WHERE id = 2; INSERT INTO b VALUES (3, 3)');
  await grantAgain(link, grant);
  await link.expectEqual();
});

test('a grant that goes during the first copy loses nothing', async () => {
  const { link: made, account, source } = await linkWithGrants();
  await using link = made;
  await link.source.query(`INSERT INTO a SELECT n + 2, 0 FROM ${numbers(60_000)}`);
  // The copy waits for this row.
  await link.target.query('CREATE TABLE a (id INT PRIMARY KEY, v INT); BEGIN; INSERT INTO a VALUES (1, 0)');
  await link.launch({ source, lanes: 1 });
  const writing = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'INSERT INTO `a`%'";
  await until('the copy to wait', () => link.target.value(writing));
  await link.source.query(`REVOKE SELECT ON a FROM ${account}; DELETE FROM a WHERE id % 1000 = 2; UPDATE b SET v = 1`);
  await link.target.query('ROLLBACK');
  await grantAgain(link, `GRANT SELECT ON a TO ${account}`);
  await link.expectEqual();
});
