import { expect, test } from 'vitest';
import { expectLevel, latest, seen, useSites } from './rig.ts';

const sites = useSites();
const publish = { schemas: false, takeover_after: '2s' };
const CARDS = `CREATE TABLE t (id INT PRIMARY KEY, pan VARCHAR(20), note VARCHAR(20));
  INSERT INTO t VALUES (1, 'secret', 'plain'), (2, 'secret', 'plain')`;
const ignoring = (name: string) => ({ publish, tables: { t: { ignore_columns: [name] }, '*': {} } });
const table = (name: string, parent = '') =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY${parent && `, CONSTRAINT ${name}_up FOREIGN KEY (id) REFERENCES ${parent} (id) ON DELETE CASCADE`});
  INSERT INTO ${name} VALUES (1), (2), (3)`;

const problemOf = async (agent, name: string) => {
  const problemIn = ({ tables }) => tables.find((one) => one.name === name)?.problem;
  return problemIn(await seen(agent, `${name} to be held`, problemIn));
};

test.concurrent('an ignored column that swaps names holds its table, on a new leader too', async () => {
  await using site = await sites.site(CARDS);
  const first = await site.start(ignoring('pan'));
  await site.db.query(`ALTER TABLE t RENAME COLUMN pan TO note, RENAME COLUMN note TO pan;
    INSERT INTO t VALUES (3, 'secret', 'plain'); DELETE FROM t WHERE id = 1`);
  await first.wait();
  await first.stop();
  const agent = await site.start(ignoring('pan'));
  expect((await problemOf(agent, 't')).next).toContain('List note under');

  agent.rewrite(site.config(ignoring('note')));
  await agent.cli('reload');
  await agent.wait();
  const events = await site.events();
  expect(latest(events)).toEqual(await site.db.query('SELECT id, pan FROM t'));
  expect(JSON.stringify(events)).not.toContain('secret');
});

test.concurrent('a backlog from before the config changed, and a renamed table, keep the column out', async () => {
  await using site = await sites.site(CARDS);
  const agent = await site.start(ignoring('pan'));
  await agent.stop();
  await site.db.query(`INSERT INTO t VALUES (3, 'secret', 'plain'); ALTER TABLE t CHANGE pan card VARCHAR(30);
    INSERT INTO t VALUES (4, 'secret', 'plain')`);
  agent.rewrite(site.config(ignoring('card')));
  await agent.launch();
  await agent.wait();
  expect(latest(await site.events())).toEqual(await site.db.query('SELECT id, note FROM t'));

  await site.db.query("RENAME TABLE t TO u; INSERT INTO u VALUES (5, 'secret', 'plain')");
  await agent.wait();
  expect((await problemOf(agent, 'u')).code).toBe('ignored_column_renamed');
  expect(JSON.stringify(await site.events())).not.toContain('secret');
});

test.concurrent("another database's cascades are published though a key went unseen, or was hidden", async () => {
  using other = await sites.server.database();
  using far = await sites.server.database();
  await far.query(`${table('top')}; ${table('p', 'top')}`);
  await other.query(`${table('top')}; ${table('p', 'top')}`);
  await using site = await sites.site(table('c', `${other.name}.p`));
  const user = other.name;
  await other.query(`CREATE USER ${user}; GRANT RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO ${user};
    GRANT SELECT ON ${site.db.name}.* TO ${user}`);
  const agent = await site.prepare({ publish, source: site.db.url.replace('root', user) });
  const refusal = await agent.cli('run');
  expect(refusal.stderr).toContain('parent_hidden');
  await other.query(JSON.parse(`"${/GRANT [^"]*/.exec(refusal.stderr)[0]}"`));
  await agent.launch();
  await agent.wait();
  await agent.stop();
  await other.query('DELETE FROM top WHERE id = 1; ALTER TABLE p DROP FOREIGN KEY p_up');
  await agent.launch();
  await agent.wait();
  await expectLevel(site, ['c']);

  await other.query(`ALTER TABLE p ADD FOREIGN KEY (id) REFERENCES ${far.name}.p (id) ON DELETE CASCADE`);
  const { next } = await problemOf(agent, 'c');
  await far.query('DELETE FROM top WHERE id = 2');
  await agent.wait();
  await other.query(/GRANT .*/.exec(next)[0]);
  await agent.wait();
  expect(latest(await expectLevel(site, ['c']))).toEqual([{ id: 3 }]);
});
