import { expect, test } from 'vitest';
import { numbers, useServers } from '../support/pair.ts';
import { Traffic } from '../support/traffic.ts';

const servers = useServers();

test.each([
  ['VARCHAR(9)', 'VARCHAR(3)', "'abc'", "'abcd'"],
  ['VARCHAR(9)', 'VARCHAR(3)', "'ab '", "'abc '"],
  ['VARCHAR(9)', 'CHAR(9)', "'a'", "'a '"],
  ['VARCHAR(9)', 'VARCHAR(9) CHARSET latin1', "'é'", "'한'"],
  ['VARCHAR(9)', 'INT', "'7'", "'007'"],
  ['VARBINARY(4)', 'BINARY(4)', "'abcd'", "'ab'"],
  ['DECIMAL(9,3)', 'DECIMAL(9,2)', '1.250', '1.255'],
  ['DECIMAL(9,3)', 'INT', '2', '2.4'],
  ['DOUBLE', 'FLOAT', '0.5', '0.1'],
  ['DATETIME(6)', 'DATETIME', "'2020-01-01 10:00:00'", "'2020-01-01 10:00:00.4'"],
  ['DATETIME', 'DATE', "'2020-01-01'", "'2020-01-01 10:00:00'"],
  ['INT', 'TINYINT', '127', '128'],
  ['TIMESTAMP NULL', 'TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP', "'2020-01-01'", 'NULL'],
  ["ENUM('a','B')", "ENUM('a','b')", "'a'", "'B'"],
  ['INT', 'INT CHECK (v > 0)', '1', '-1'],
])('%s into %s takes %s and parks %s', async (from, to, fits, misfit) => {
  await using link = await servers.link(
    `CREATE TABLE t (id INT PRIMARY KEY, v ${from}); INSERT INTO t VALUES (1,${fits}),(2,${misfit})`,
  );
  await link.target.query(`CREATE TABLE t (id INT PRIMARY KEY, v ${to})`);
  await link.start();
  await link.source.query(`INSERT INTO t VALUES (3,${fits}),(4,${misfit}),(5,${fits})`);
  await link.agent.wait();
  expect((await link.target.rows('SELECT id FROM t ORDER BY id')).flat()).toEqual([1, 3, 5]);
  expect((await link.agent.json('dlq', 'list')).map(({ key, reason }) => [key.id, reason])).toEqual([
    ['2', 'rejected'],
    ['4', 'rejected'],
  ]);
  await link.source.query(`UPDATE t SET v = ${fits} WHERE id = 2; DELETE FROM t WHERE id = 4`);
  await link.agent.wait();
  expect(await link.agent.dlq()).toEqual([]);
});

test("an ENUM's error value and an id of 0 are copied as they are", async () => {
  const insert = (id: number) => `INSERT INTO t VALUES (${id}, 'nonsense'), (${id + 1}, ''), (${id + 2}, 'a')`;
  await using link = await servers.link(`CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, e ENUM('a',''));
    SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; ${insert(0)}`);
  await link.start();
  await link.source.query(insert(10));
  await link.expectEqual();
});

test('values that strict mode or a collation would not store as they are arrive all the same', async () => {
  const insert = (id: number) => `INSERT INTO t (id, f, e, s, d) VALUES (${id}, 99999999.99, 2, 2, 0)`;
  await using link = await servers.link(`SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, f FLOAT(10,2),
    e ENUM('a','A'), s SET('a','A'), d INT, g INT AS (1 / d) STORED); ${insert(1)}`);
  await link.start();
  await link.source.query(insert(2));
  await link.expectEqual();
  await link.source.query('UPDATE t SET f = 1, d = 1');
  await link.expectEqual();
});

test("rows near the target's packet limit pass, and one beyond it is parked", async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)');
  await servers.target.admin.query('SET GLOBAL max_allowed_packet = 1048576');
  try {
    await link.start();
    await link.source.query(`INSERT INTO t SELECT n, REPEAT('x', IF(n = 3, 1100000, 900000)) FROM ${numbers(6)}`);
    await link.agent.wait();
  } finally {
    await servers.target.admin.query('SET GLOBAL max_allowed_packet = 67108864');
  }
  expect(await link.agent.dlq()).toMatchObject([
    { key: { id: '3' }, error: expect.stringContaining('max_allowed_packet') },
  ]);
  expect(await link.target.value('SELECT COUNT(*) FROM t')).toBe(5);
});

test('stamps rise with the log, hold back an older change, and yield to a resync', async () => {
  await using link = await servers.link(
    'CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1,0),(2,0),(3,0)',
  );
  await link.start({ stamp: { commit_time: 'src_us', applied_time: 'applied_at' } });
  const stamp = (id: number) => link.target.value(`SELECT src_us FROM t WHERE id = ${id}`);
  const copied = await stamp(1);
  await link.target.query(
    'UPDATE t SET src_us = 8000000000000000 WHERE id IN (2,3); UPDATE t SET src_us = NULL WHERE id = 1',
  );
  await link.source.query('UPDATE t SET v = 1; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4,1)');
  await link.agent.wait();
  expect(await link.target.rows('SELECT id, v FROM t ORDER BY id')).toEqual([
    [1, 1],
    [2, 0],
    [3, 0],
    [4, 1],
  ]);
  expect(await stamp(1)).toBeGreaterThan(copied);
  expect(await stamp(4)).toBeGreaterThan(await stamp(1));
  expect(Math.abs((await stamp(4)) / 1000 - Date.now())).toBeLessThan(600_000);
  expect(await link.target.value('SELECT COUNT(applied_at) FROM t')).toBe(4);
  await link.agent.cli('resync', 'main');
  await link.expectEqual();
});

test("new state starts above the target's highest stamp", async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1,0)');
  await link.target.query(
    'CREATE TABLE t (id INT PRIMARY KEY, v INT, src_us BIGINT); INSERT INTO t VALUES (1,0,8000000000000000)',
  );
  await link.start({ stage: 'live', snapshot: { mode: 'never' }, stamp: { commit_time: 'src_us' } });
  await link.source.query('UPDATE t SET v = 1');
  await link.expectEqual();
});

test('with one lane, a reader of the target never sees part of a transaction', async () => {
  await using link = await servers.link(
    `CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n * 500, 0 FROM ${numbers(40)}`,
  );
  await link.start({ lanes: 1 });
  await using traffic = new Traffic(
    link.source,
    (random) => `BEGIN; UPDATE t SET v = v + 7 WHERE id = ${500 + 500 * random(40)};
    UPDATE t SET v = v - 7 WHERE id = ${500 + 500 * random(40)}; COMMIT`,
  );
  const sums = new Set();
  while (traffic.count < 500) sums.add(Number(await link.target.value('SELECT SUM(v) FROM t')));
  await traffic.stop();
  expect([...sums]).toEqual([0]);
  await link.expectEqual();
});

test('a read-only target is waited for', async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY)');
  await servers.target.admin.query(
    `CREATE USER plain@'127.0.0.1'; GRANT ALL ON ${link.target.name}.* TO plain@'127.0.0.1'`,
  );
  await link.start({ target: link.target.url.replace('root', 'plain') });
  await servers.target.admin.query('SET GLOBAL read_only = 1');
  try {
    await link.source.query('INSERT INTO t VALUES (1)');
    await link.until('a retry', ({ state, problem }) => state === 'retrying' && problem.code === 'server_read_only');
  } finally {
    await servers.target.admin.query('SET GLOBAL read_only = 0');
  }
  await link.expectEqual();
});

test('two pipelines share a target database, but not one of its tables', async () => {
  const tables = (own) => `CREATE TABLE ${own} (id INT PRIMARY KEY); CREATE TABLE common (id INT PRIMARY KEY, v INT)`;
  await using link = await servers.link(tables('a'));
  using other = await servers.source.database();
  await other.query(tables('b'));
  await link.start({ tables: { '*': null, mistyped: null } });
  link.agent.rewrite({
    pipelines: { main: link.config(), second: link.config({ source: other.url }) },
  });
  await link.agent.cli('reload');
  await link.agent.wait();
  await other.query('INSERT INTO b VALUES (1); INSERT INTO common VALUES (1, 2)');
  await link.expectEqual();
  expect(await link.target.rows('SELECT * FROM b')).toEqual([[1]]);
  expect((await link.agent.status('second')).tables[1].problem.code).toBe('target_shared');
  expect(link.agent.output).toContain('no table that matches mistyped');
});

test('a large value that is full of quotes and backslashes arrives', async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)');
  await link.start();
  await link.source.query("INSERT INTO t VALUES (1, REPEAT(X'275C00FF5C', 400000))");
  await link.expectEqual();
});
