import { expect, test } from 'vitest';
import { baseTables, differences } from '../support/compare.ts';
import { type Link, useServers } from '../support/pair.ts';
import { flavor, Server } from '../support/server.ts';

const servers = useServers();
const MIRROR = { schema: 'mirror' };
const TABLES = `CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20)); CREATE TABLE other (id INT PRIMARY KEY);
  INSERT INTO t VALUES (1, 'a'), (2, 'b')`;

const noticed = (link: Link, ...codes: string[]) =>
  link.until(`the notices ${codes}`, ({ notices }) => String(notices.map(({ code }) => code)) === String(codes));

test('a statement that fails on the target loses none of the target’s own columns and indexes', async () => {
  await using link = await servers.link(TABLES);
  await link.start(MIRROR);
  await link.target.query("ALTER TABLE t ADD note VARCHAR(9), ADD KEY i (note); UPDATE t SET note = CONCAT('n', id)");
  await link.source.query("ALTER TABLE t ADD n INT DEFAULT 3, ADD KEY i (n); INSERT INTO t VALUES (3, 'c', 4)");
  await link.expectEqual();
  expect(await link.target.rows('SELECT note FROM t FORCE INDEX (i_own) ORDER BY id')).toEqual([
    ['n1'],
    ['n2'],
    [null],
  ]);
  expect([await baseTables(link.target), (await link.agent.status()).notices]).toEqual([['other', 't'], []]);
});

test('history that blocks a statement is kept aside, with a notice that outlasts a crash', async () => {
  await using link = await servers.link(TABLES);
  await link.target.query(`${TABLES}, (8, 'old'), (9, 'far too long')`);
  await link.start({ ...MIRROR, stage: 'live' });
  await link.source.query("ALTER TABLE t MODIFY s VARCHAR(3); INSERT INTO t VALUES (3, 'c')");
  await link.agent.wait();
  await link.agent.kill();
  await link.agent.launch();
  await link.agent.wait();
  await noticed(link, 'table_kept_aside');
  expect(await link.target.rows('SELECT * FROM _tandem_kept_t_1')).toEqual([[9, 'far too long']]);
  expect(await link.target.rows('SELECT id FROM t ORDER BY id')).toEqual([[1], [2], [3], [8]]);

  await link.target.query('DROP TABLE _tandem_kept_t_1');
  await noticed(link);
  expect(await differences(link.source, link.target)).toEqual([expect.stringMatching(/only on the target: 38\|/)]);
});

if (flavor === 'mysql') {
  test('definitions that MariaDB refuses stop no other table, and each next step ends its notice', async () => {
    await using mariadb = await Server.start([], 'mariadb');
    await using link = await servers.link(TABLES, servers.source, mariadb);
    await link.start(MIRROR);
    const generated = 'g VARCHAR(20) AS (REVERSE(s)) STORED, yes INT AS (REGEXP_LIKE(s, "a")) STORED';
    await link.source.query(`CREATE INDEX by_lower ON t ((LOWER(s))); ALTER TABLE t ADD (${generated});
      CREATE TABLE fresh (id INT PRIMARY KEY, s VARCHAR(20), ${generated}); INSERT INTO fresh (id, s) VALUES (1, 'ab');
      INSERT INTO t (id, s) VALUES (3, 'c'); INSERT INTO other VALUES (1)`);
    await noticed(link, 'definition_left_out', 'definition_refused');
    await link.until('a held table', ({ tables }) =>
      tables.some(({ problem }) => problem?.code === 'table_not_created'),
    );
    await link.agent.cli('wait');
    expect(await differences(link.source, link.target, { tables: ['t', 'other'], columns: ['id', 's'] })).toEqual([]);

    const own = 'g VARCHAR(20) AS (REVERSE(s)) STORED, yes INT';
    await link.target.query(`ALTER TABLE t ADD (${own}), ADD KEY by_lower (s);
      CREATE TABLE fresh (id INT PRIMARY KEY, s VARCHAR(20), ${own})`);
    await noticed(link);
    await link.until('every table to stream', ({ tables }) => tables.every(({ state }) => state === 'streaming'));
    await link.source.query('DROP INDEX by_lower ON t; INSERT INTO other VALUES (2)');
    await link.expectEqual();
  });
}
