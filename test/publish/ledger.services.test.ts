import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { numbers } from '../support/pair.ts';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { Traffic } from '../support/traffic.ts';
import { brief, expectLevel, killInCopy, type Site, seen, useSites } from './rig.ts';

const sites = useSites();
const P = 'CREATE TABLE p (id INT PRIMARY KEY)';
const child = (name: string, parent: string, rule = 'ON DELETE CASCADE', more = '') =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT${more}, CONSTRAINT ${name}_up FOREIGN KEY (v) REFERENCES ${parent} (id) ${rule})`;
const FAMILY = `${P}; ${child('c', 'p')}; INSERT INTO p VALUES (1), (2), (3); INSERT INTO c VALUES (10, 1), (20, 2), (30, 3)`;
const PLAIN = { schemas: false, takeover_after: '2s' };

const historyOf = async (site: Site, table: string) =>
  (await site.events())
    .filter(({ source }) => source?.table === table)
    .map(brief)
    .join();
const driftOf = async (agent) => (await agent.status()).tables.flatMap(({ drift }) => drift);

describe.concurrent('rows that go or change with no row event are published', () => {
  test('after a cascade, once each, with the shortest config', async () => {
    await using site = await sites.site('DO 0', 1);
    const agent = await site.start();
    await site.db.query(readFileSync(join(import.meta.dirname, '../scenarios/cascades.sql'), 'utf8'));
    await agent.wait();

    const events = (await site.events()).filter(({ key }) => key.id >= 10);
    expect(events.map(({ op, key, after }) => [op, key.id, after?.p])).toEqual([
      ['c', 10, 1],
      ['c', 20, 2],
      ['d', 10, undefined],
      [undefined, 10, undefined],
      ['u', 20, 3],
    ]);
    const keys = (await site.read()).map(({ key }) => `${key}`).filter((key) => key.endsWith('{"id":10}}'));
    expect([keys.length, new Set(keys).size]).toEqual([3, 1]);
    expect(await agent.json('check')).toMatchObject({ ok: true, pipelines: [{ findings: [] }] });
    expect(await driftOf(agent)).toEqual([]);
  });

  test('and a row that stays is left alone: with checks off, or when its foreign key came later', async () => {
    await using site = await sites.site(`${FAMILY}; CREATE TABLE late (id INT PRIMARY KEY, v INT) SELECT * FROM c`, 1);
    const agent = await site.start({ publish: PLAIN });
    await agent.stop();
    await site.db.query(`SET foreign_key_checks = 0; DELETE FROM p WHERE id = 1; SET foreign_key_checks = 1;
      DELETE FROM p WHERE id = 2; INSERT INTO p VALUES (1), (2);
      ALTER TABLE late ADD FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE; DELETE FROM p WHERE id = 3`);
    await agent.launch();
    await agent.wait();
    expect(await historyOf(site, 'c')).toBe('r 10 1,r 20 2,r 30 3,d 20,d 30');
    expect(await historyOf(site, 'late')).toBe('r 10 1,r 20 2,r 30 3,d 30');
  });

  test('when the parent or the middle is left out, the parent is elsewhere, or the column is ignored', async () => {
    using other = await sites.server.database();
    await other.query(`${P}; INSERT INTO p VALUES (1), (7654321)`);
    await using site = await sites.site(`${FAMILY}; ${child('g', 'c')}; ${child('far', `${other.name}.p`)};
      INSERT INTO g VALUES (100, 10), (200, 20); INSERT INTO far VALUES (1, 1), (2, 7654321)`);
    const agent = await site.start({ publish: PLAIN, tables: { g: {}, far: { ignore_columns: ['v'] } } });
    await site.db.query('DELETE FROM p WHERE id = 1');
    await other.query('DELETE FROM p WHERE id > 1');
    await agent.wait();

    const events = await expectLevel(site, ['g']);
    expect(events.map(({ source, op, key }) => `${source.table} ${op} ${key.id}`).sort()).toEqual([
      ...['far d 2', 'far r 1', 'far r 2'],
      ...['g d 100', 'g r 100', 'g r 200'],
    ]);
    const ledger = (await site.read(`tandem.${site.topic}.main.ledger`)).map(({ key }) => `${key}`).join();
    expect(ledger).toContain('["far"');
    expect(ledger).not.toContain('7654321');
  });

  test('when foreign keys, their columns and their parents were changed while it was stopped', async () => {
    const nulled = child('n', 'p', 'ON DELETE SET NULL');
    await using site = await sites.site(`${FAMILY}; ${nulled}; INSERT INTO n SELECT * FROM c`);
    const agent = await site.start({ publish: PLAIN });
    for (const sql of [
      'DELETE FROM p WHERE id = 1; RENAME TABLE p TO q',
      'DELETE FROM q WHERE id = 2; ALTER TABLE q RENAME COLUMN id TO uid',
      `DELETE FROM q; ALTER TABLE c DROP FOREIGN KEY c_up; ALTER TABLE n DROP FOREIGN KEY n_up;
        ALTER TABLE c ADD CONSTRAINT c_up FOREIGN KEY (v) REFERENCES q (uid)`,
    ]) {
      await agent.stop();
      await site.db.query(sql);
      await agent.launch();
      await agent.wait();
      await expectLevel(site, ['c', 'n'], sql);
    }
  });

  test('through a table that has been dropped since', async () => {
    await using site = await sites.site(`${FAMILY}; ${child('g', 'c')}; INSERT INTO g VALUES (100, 10), (200, 20)`);
    const agent = await site.start({ publish: PLAIN });
    await agent.stop();
    await site.db.query('DELETE FROM p WHERE id = 1; SET foreign_key_checks = 0; DROP TABLE c');
    await agent.launch();
    await agent.wait();
    await expectLevel(site, ['g']);
  });

  test('through rows that look as they did, or that it has never seen', async () => {
    const both = 'ON DELETE CASCADE ON UPDATE CASCADE';
    await using site = await sites.site(`${FAMILY}; ${child('g', 'c')}; INSERT INTO g VALUES (100, 10), (200, 20);
      CREATE TABLE o (id INT PRIMARY KEY); INSERT INTO o VALUES (1), (5); ${child('moved', 'o', both, ', w INT')};
      CREATE TABLE m (id INT PRIMARY KEY, v INT, FOREIGN KEY (id) REFERENCES o (id) ${both}, FOREIGN KEY (v) REFERENCES p (id) ${both});
      ${child('n', 'm', both)}; INSERT INTO moved VALUES (1, 1, 0); INSERT INTO m VALUES (5, 3)`);
    const agent = await site.start({ publish: PLAIN });
    for (const sql of [
      'DELETE FROM p WHERE id = 1; INSERT INTO p VALUES (1); INSERT INTO c VALUES (10, 1)',
      'DELETE FROM p WHERE id = 2; INSERT INTO p VALUES (2); INSERT INTO c VALUES (20, 2); UPDATE c SET v = 1 WHERE id = 20',
      'UPDATE o SET id = 9 WHERE id = 1; UPDATE moved SET w = 1; UPDATE o SET id = 1 WHERE id = 9',
      'UPDATE o SET id = 6 WHERE id = 5; INSERT INTO n VALUES (1, 6); DELETE FROM p WHERE id = 3',
    ]) {
      await site.db.query(`BEGIN; ${sql}; COMMIT`);
      await agent.wait();
      await expectLevel(site, ['c', 'g', 'moved', 'm', 'n'], sql);
    }
  });

  test('and never take back a row that is being updated', async () => {
    const rows = `INSERT INTO p VALUES (0); INSERT INTO c SELECT n, 0, 0 FROM ${numbers(20)}`;
    await using site = await sites.site(`${P}; ${child('c', 'p', 'ON UPDATE CASCADE', ', w INT')}; ${rows}`, 1);
    const agent = await site.start({ publish: PLAIN });
    const statement = (random) => (random(10) > 0 ? 'UPDATE c SET w = w + 1 WHERE id < 4' : 'UPDATE p SET id = id + 1');
    await using traffic = new Traffic(site.db, (random) => `DO SLEEP(0.001); ${statement(random)}`);
    await traffic.advance(1000);
    await traffic.stop();
    await agent.wait();
    for (const events of Map.groupBy(
      await expectLevel(site, ['c']),
      ({ key, source }) => source.table + key.id,
    ).values()) {
      const states = events.filter(({ source }) => source.table === 'c').map(({ after }) => after.w + after.v);
      expect(states).toEqual(states.toSorted((a, b) => a - b));
    }
  });

  test('and wait returns under steady deletes, although rows refer to each other in a ring', async () => {
    await using site = await sites.site(`${child('t', 't')}; INSERT INTO t VALUES (1, NULL), (2, 1), (3, 3)`);
    const agent = await site.start({ publish: PLAIN });
    const chain = (id) =>
      `INSERT INTO t VALUES (${id}, 1), (${id + 1}, ${id}), (${id + 2}, ${id + 1}), (${id + 3}, ${id + 2})`;
    await using traffic = new Traffic(site.db, (random) => {
      const id = 10 + random(1e6) * 4;
      return `${chain(id)}; DO SLEEP(0.02); DELETE FROM t WHERE id = ${id}`;
    });
    await traffic.advance(10);
    await site.db.query('UPDATE t SET v = 2 WHERE id = 1');
    await agent.wait();
    await traffic.stop();
    await agent.wait();
    await expectLevel(site, ['t']);
  });

  test('but no row again, for migrations in a row that change none', async () => {
    await using site = await sites.site(`${FAMILY}; ALTER TABLE c ADD CONSTRAINT sane CHECK (id > 0), ADD w INT`, 1);
    const agent = await site.start({ publish: PLAIN });
    for (const sql of [
      'CREATE TABLE q (id INT PRIMARY KEY); ALTER TABLE c DROP CONSTRAINT sane',
      `CREATE TABLE r (id INT PRIMARY KEY); ALTER TABLE c DROP FOREIGN KEY c_up;
        ALTER TABLE c ADD CONSTRAINT c_up FOREIGN KEY (v) REFERENCES p (id) ON DELETE SET NULL;
        ALTER TABLE c ADD FOREIGN KEY (w) REFERENCES q (id) ON DELETE SET NULL; ${child('g', 'c')}; DROP TABLE g`,
    ]) {
      await site.db.query(sql);
      await agent.wait();
    }
    expect(await historyOf(site, 'c')).toBe('r 10 1,r 20 2,r 30 3');
  });

  test('and no others, when a key changes through two levels', async () => {
    const both = 'ON DELETE CASCADE ON UPDATE CASCADE';
    await using site = await sites.site(
      `${P}; INSERT INTO p VALUES (1), (2);
      CREATE TABLE m (id INT, n INT, PRIMARY KEY (id, n), FOREIGN KEY (id) REFERENCES p (id) ${both});
      CREATE TABLE g (id INT, n INT, v INT, PRIMARY KEY (id, n, v), FOREIGN KEY (id, n) REFERENCES m (id, n) ${both});
      INSERT INTO m VALUES (1, 0), (2, 0); INSERT INTO g VALUES (1, 0, 7), (2, 0, 7)`,
      1,
    );
    const agent = await site.start({ publish: PLAIN });
    await site.db.query('UPDATE p SET id = 3 WHERE id = 1');
    await agent.wait();
    expect(await historyOf(site, 'g')).toMatch(/^r 1 7,r 2 7,(d 1,)+c 3 7(,d 1)?$/);
  });

  test('under the same message key after a change of charset; a key that is another is shown as drift', async () => {
    const table = (name: string) => `CREATE TABLE ${name} (id VARCHAR(9) PRIMARY KEY, v CHAR(3)) CHARSET latin1;
      INSERT INTO ${name} VALUES ('a', 'é'), ('é', 'a'), ('ü', 'ü')`;
    await using site = await sites.site(['t', 'remade', 'rekeyed', 'rerouted'].map(table).join(';'));
    const agent = await site.start({ publish: { ...PLAIN, partition_by: { t: 'v' } } });
    await site.db.query(`TRUNCATE t; INSERT INTO t VALUES ('é', 'a'); ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4`);
    await agent.wait();
    await expectLevel(site, ['t']);
    expect(await driftOf(agent)).toEqual([]);

    await site.db.query(`DROP TABLE remade; CREATE TABLE remade (uid INT PRIMARY KEY);
      ALTER TABLE rekeyed DROP PRIMARY KEY, ADD PRIMARY KEY (v)`);
    await agent.wait();
    await site.db.query('TRUNCATE rekeyed');
    agent.rewrite(site.config({ publish: { ...PLAIN, partition_by: { t: 'v', rerouted: 'v' } } }));
    await agent.client.reload();
    await agent.wait();
    const drifting = (await agent.status()).tables.filter(({ drift }) => drift.length > 0);
    expect(drifting.map(({ name }) => name)).toEqual(['rekeyed', 'remade', 'rerouted']);
    expect((await agent.client.status()).alerts).toMatchObject([{ code: 'deletes_unpublished' }]);
  });

  test('and a live row that a collation takes for a deleted one follows its delete', async () => {
    await using site = await sites.site("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY); INSERT INTO t VALUES ('bob')", 1);
    const agent = await site.start({ publish: PLAIN });
    await agent.client.pause('main');
    await site.db.query("TRUNCATE t; INSERT INTO t VALUES ('Bob')");
    await agent.client.resume('main');
    await agent.wait();
    expect(await historyOf(site, 't')).toBe('r bob,t,c Bob,d bob,c Bob');
  });

  test('by a standby, which takes over in the middle of a large cascade', async () => {
    const rows = `INSERT INTO c SELECT n + 100, 1 FROM ${numbers(20_000)}; INSERT INTO g SELECT n, n + 100 FROM ${numbers(3000)}`;
    await using site = await sites.site(`${FAMILY}; ${child('g', 'c')}; ${rows}`);
    const publish = { ...PLAIN, tombstones: false };
    const leader = await site.start({ publish });
    const standby = await site.start({ publish });
    const published = async () => (await leader.status()).publishing.messages_total;
    const before = await published();
    await site.db.query('DELETE FROM p WHERE id = 1');
    // It asks with no rest, since the whole cascade takes little time.
    for (const sinceMs = Date.now(); Date.now() - sinceMs < 100_000; ) if ((await published()) > before + 1) break;
    await leader.kill();
    await standby.wait();

    const events = await expectLevel(site, ['p', 'c', 'g']);
    expect(events.filter(({ op }) => op === 'd')).toHaveLength(1 + 20_001 + 3000);
    expect((await standby.status()).publishing.messages_total).toBeGreaterThan(0);
  });

  test('when cascades come during a first copy that is cut short', async () => {
    await using server = await Server.start([], 'mariadb');
    const sql = `${P}; ${child('c', 'p', undefined, ', pad TEXT')}; ${child('a', 'c')}; INSERT INTO p VALUES (0), (1);
      INSERT INTO c SELECT n, n % 2, REPEAT('x', 1500) FROM ${numbers(6000)}; INSERT INTO a VALUES (1, 1), (2, 5999), (3, 6000)`;
    await using site = await sites.site(sql, 3, {}, server);
    using proxy = await FaultProxy.start(server.port);
    const agent = await site.prepare({ source: proxy.url(site.db), publish: PLAIN });
    await killInCopy(agent, proxy, server);
    await site.db.query('DELETE FROM p WHERE id = 1');
    await agent.launch();
    await agent.wait();
    await expectLevel(site, ['p', 'c', 'a']);
  });

  test('with snapshot.mode: never, for rows that it has never published', async () => {
    await using site = await sites.site(
      `${FAMILY}; ${child('n', 'p', 'ON DELETE SET NULL')}; INSERT INTO n SELECT * FROM c`,
      1,
    );
    const agent = await site.start({ publish: PLAIN, snapshot: { mode: 'never' } });
    await site.db.query('DELETE FROM p WHERE id = 2');
    await agent.wait();
    expect([await historyOf(site, 'c'), await historyOf(site, 'n')]).toEqual(['d 20', 'u 20']);
  });

  test('after a dropped partition, a TRUNCATE, a swap, and a time outside the config', async () => {
    const ranges =
      'PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3), PARTITION high VALUES LESS THAN MAXVALUE)';
    const rows = (table: string) => `INSERT INTO ${table} SELECT n, n % 2 FROM ${numbers(5)}`;
    const plain = ['emptied', 'swapped', 'paused'].map(
      (name) => `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT); ${rows(name)}`,
    );
    await using site = await sites.site(
      `CREATE TABLE parted (id INT PRIMARY KEY, v INT) ${ranges}; ${rows('parted')}; ${plain.join(';')}`,
    );
    const tables = ['parted', 'emptied', 'swapped', 'paused'];
    const publish = { ...PLAIN, partition_by: 'v' };
    const agent = await site.start({ publish, tables });
    const select = async (some: string[]) => {
      agent.rewrite(site.config({ publish, tables: some }));
      await agent.client.reload();
      await agent.wait();
    };
    await select(tables.slice(0, 3));
    await site.db.query(`ALTER TABLE parted DROP PARTITION low; TRUNCATE emptied; INSERT INTO emptied VALUES (1, 1), (2, 7);
      CREATE TABLE next LIKE swapped; INSERT INTO next VALUES (1, 0), (9, 9); RENAME TABLE swapped TO last, next TO swapped;
      DELETE FROM paused WHERE id = 4`);
    await agent.wait();
    await select(tables);
    await expectLevel(site, tables);
    expect(await driftOf(agent)).toEqual([]);
  });

  test('once the ledger is turned on, which publishes no row again; while it is off, that is said', async () => {
    await using site = await sites.site(FAMILY, 1);
    const agent = await site.start({ publish: { ...PLAIN, ledger: false } });
    expect((await agent.json('check')).pipelines[0].findings).toMatchObject([{ code: 'cascade_unpublished' }]);
    expect(await driftOf(agent)).toEqual(['Cascades from p are not published.']);
    expect(await (await site.cluster.admin()).listTopics()).not.toContain(`tandem.${site.topic}.main.ledger`);
    agent.rewrite(site.config({ publish: PLAIN }));
    await agent.client.reload();
    await agent.wait();
    await site.db.query('DELETE FROM p WHERE id = 1');
    await agent.wait();
    expect(await historyOf(site, 'c')).toBe('r 10 1,r 20 2,r 30 3,d 10');
    expect(await driftOf(agent)).toEqual([expect.stringContaining('before the ledger began')]);
  });

  test('after its index is damaged; and a lost ledger stops it', async () => {
    await using site = await sites.site(FAMILY, 1);
    const agent = await site.start({ publish: PLAIN });
    await agent.stop();
    writeFileSync(join(agent.folder, 'tandem-state/ledger-main.db'), 'not a database'.repeat(100));
    await site.db.query('DELETE FROM p WHERE id = 1');
    await agent.launch();
    await agent.wait();
    await expectLevel(site, ['c']);

    await agent.stop();
    await (await site.cluster.admin()).deleteTopics({ topics: [`tandem.${site.topic}.main.ledger`] });
    await agent.launch();
    const { problem } = await seen(agent, 'the stop', ({ state }) => state === 'stopped');
    expect(problem).toMatchObject({ code: 'ledger_missing', next: expect.stringContaining('resync main') });
    await agent.client.resync('main', null);
    await agent.wait();
    expect(await driftOf(agent)).toContainEqual(expect.stringContaining('deleted in a gap'));
    await site.db.query('DELETE FROM p WHERE id = 2');
    await agent.wait();
    await expectLevel(site, ['c']);
  });
});
