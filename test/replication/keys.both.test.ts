import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { baseTables } from '../support/compare.ts';
import { numbers, useServers } from '../support/pair.ts';
import { flavor } from '../support/server.ts';
import { Traffic } from '../support/traffic.ts';

const servers = useServers();

test('a unique index that only the target has keeps the first row and parks the second by name', async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, tag VARCHAR(9), v INT)');
  await link.target.query('CREATE TABLE t (id INT PRIMARY KEY, tag VARCHAR(9), v INT, UNIQUE one_tag (tag))');
  await link.start();
  await link.source.query("INSERT INTO t VALUES (1,'a',1),(2,'a',2),(3,'b',3)");
  for (let round = 0; round < 2; round++) {
    await link.agent.wait();
    expect(await link.target.rows('SELECT * FROM t ORDER BY id')).toEqual([
      [1, 'a', 1],
      [3, 'b', 3],
    ]);
    const error = expect.stringContaining('one_tag');
    expect(await link.agent.dlq()).toMatchObject([{ table: 't', key: { id: '2' }, reason: 'rejected', error }]);
    await link.agent.cli('resync', 'main');
  }
  await link.source.query("UPDATE t SET tag = 'c' WHERE id = 2");
  await link.expectEqual();
});

test('a table with no usable key is refused by name before anything is written', async () => {
  await using link = await servers.link(
    'CREATE TABLE fine (id INT PRIMARY KEY); CREATE TABLE loose (a INT, UNIQUE (a))',
  );
  await using agent = await Agent.prepare(link.config());
  for (const [command, code] of [
    ['check', 1],
    ['run', 2],
  ]) {
    const outcome = await agent.cli(command);
    expect(outcome.code).toBe(code);
    expect(outcome.stdout + outcome.stderr).toContain('Table loose has no primary key');
  }
  expect(await link.target.rows('SHOW TABLES')).toEqual([]);
});

test('a NOT NULL unique key or a configured key serves for a primary key', async () => {
  await using link =
    await servers.link(`CREATE TABLE u (a VARCHAR(9) NOT NULL UNIQUE, v INT); CREATE TABLE k (a INT, b INT, v INT);
    INSERT INTO u VALUES ('x',1),('y',2); INSERT INTO k VALUES (1,1,1),(1,2,2)`);
  await link.start({ tables: { u: {}, k: { key: ['a', 'b'] } } });
  await link.source.query(
    "UPDATE u SET a = 'z' WHERE v = 1; UPDATE k SET b = 3 WHERE v = 1; DELETE FROM k WHERE v = 2",
  );
  await link.expectEqual();
  await link.source.query('INSERT INTO k VALUES (NULL, 1, 9)');
  await link.agent.wait();
  expect(await link.agent.dlq()).toMatchObject([{ table: 'k', key: { a: null, b: '1' } }]);
  await link.source.query('UPDATE k SET a = 7 WHERE v = 9');
  await link.expectEqual();
});

test.each(['manual', 'mirror'])(
  'a keyless table that appears later is held until it gets a key (%s)',
  async (schema) => {
    await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY)');
    await link.start({ schema });
    await link.source.query(
      'CREATE TABLE loose (a INT, b INT); INSERT INTO loose VALUES (1,1),(1,2),(2,3); INSERT INTO t VALUES (1)',
    );
    await link.expectEqual({ tables: ['t'] });
    expect((await link.agent.status()).tables[0]).toMatchObject({
      name: 'loose',
      state: 'held',
      problem: { code: 'table_has_no_key' },
    });
    expect(await link.agent.cli('wait')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('loose is held. It has no'),
    });
    await link.whileStopped(() =>
      link.source.query(
        'INSERT INTO loose VALUES (2,4); DELETE FROM loose WHERE b IN (2,4); ALTER TABLE loose ADD PRIMARY KEY (a)',
      ),
    );
    await link.expectEqual();
  },
);

test('keys that a collation calls equal end up with the bytes that the source has', async () => {
  await using link = await servers.link('CREATE TABLE t (k VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT)');
  await link.start();
  const spell = (random) =>
    `'${['resume', 'RESUME', 'résumé', 'Resume'][random(4)]}-${random(6)}${' '.repeat(random(2))}'`;
  await using traffic = new Traffic(link.source, (random) => {
    const key = spell(random);
    return [
      `REPLACE INTO t VALUES (${key}, ${random(99)})`,
      `UPDATE t SET k = ${spell(random)} WHERE k = ${key}`,
      `DELETE FROM t WHERE k = ${key}`,
    ][random(3)];
  });
  await traffic.advance(300);
  await link.agent.kill();
  await traffic.advance(300);
  await link.agent.launch();
  await traffic.advance(300);
  await traffic.stop();
  await link.expectEqual();
});

test('a target whose collation merges two of the source keys parks one and damages neither', async () => {
  await using link = await servers.link('CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, v INT)');
  await link.target.query('CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT)');
  await link.start();
  await link.source.query("INSERT INTO t VALUES ('a',1),('A',2)");
  await link.agent.wait();
  expect(await link.agent.dlq()).toMatchObject([{ key: { k: 'A' } }]);
  await link.source.query("DELETE FROM t WHERE k = 'A'");
  await link.expectEqual();
});

const functional = flavor === 'mysql' ? 'u INT, UNIQUE ((u + 1))' : 'u TEXT, UNIQUE (u)';

test.each(['u INT UNIQUE', 'u VARCHAR(20), UNIQUE (u(8))', 'u INT, g INT AS (u * 2) STORED, UNIQUE (g)', functional])(
  'rows trade unique values across lanes and a crash, and keep cells that only the target has: %s',
  async (definition) => {
    await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY, ${definition});
      INSERT INTO t (id, u) SELECT n * 1000, n FROM ${numbers(12)}`);
    await link.start();
    await link.target.query("ALTER TABLE t ADD note CHAR(9); UPDATE t SET note = CONCAT('n', id)");
    await link.agent.wait();
    await using traffic = new Traffic(link.source, (random) => {
      const [a, b] = [1000 + 1000 * random(6), 7000 + 1000 * random(6)];
      return `BEGIN; SELECT u INTO @a FROM t WHERE id = ${a}; SELECT u INTO @b FROM t WHERE id = ${b};
        UPDATE t SET u = NULL WHERE id = ${a}; UPDATE t SET u = @a WHERE id = ${b}; UPDATE t SET u = @b WHERE id = ${a}; COMMIT`;
    });
    await traffic.advance(100);
    await link.agent.kill();
    await link.agent.launch();
    await traffic.advance(100);
    await traffic.stop();
    await link.expectEqual();
    // A row that was briefly NULL is never deleted, so its note must have survived every exchange.
    expect(await link.target.value("SELECT COUNT(*) FROM t WHERE note = CONCAT('n', id)")).toBe(12);
  },
);

test('a long chain of unique values shifts by one', async () => {
  await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY, place INT UNIQUE);
    INSERT INTO t SELECT n * 7, n FROM ${numbers(1000)}`);
  await link.start();
  await link.source.query('UPDATE t SET place = place + 1 ORDER BY place DESC');
  await link.expectEqual();
});

test('keys of every family can be written, moved, deleted and copied again', async () => {
  const kinds = {
    'BIT(9)': ["b'1'", "b'100110001'", "b'11'"],
    "ENUM('z','a','1')": ["'z'", "'a'", "'1'"],
    "SET('z','a')": ["'z,a'", "'a'", "''"],
    FLOAT: ['0.1', '-1e30', '3.3'],
    'DECIMAL(40,20)': ['1.00000000000000000001', '1.00000000000000000002', '-1'],
    'BIGINT UNSIGNED': ['18446744073709551615', '18446744073709551614', '0'],
    'TIMESTAMP(3)': ["'2020-01-01 00:00:00.001'", "'2020-01-01'", "'1999-01-01'"],
    'TIME(1)': ["'-1:00:00.5'", "'838:00:00'", "'0:00'"],
    YEAR: ['0', '2000', '1901'],
    'VARBINARY(4)': ["x'00'", "x'0000'", "x'275c'"],
    'VARCHAR(4) CHARSET ucs2': ["'é'", "'한'", "''"],
  };
  await using link = await servers.link();
  await link.start({ schema: 'mirror' });
  for (const [index, [type, [a, b, c]]] of Object.entries(kinds).entries()) {
    await link.source.query(`CREATE TABLE t${index} (k ${type} NOT NULL, n INT, v INT, PRIMARY KEY (k, n));
      INSERT INTO t${index} VALUES (${a},1,1),(${b},1,2),(${b},2,3)`);
    await link.agent.wait();
    await link.source.query(
      `UPDATE t${index} SET v = v + 10; UPDATE t${index} SET k = ${c} WHERE v = 11; DELETE FROM t${index} WHERE v = 13`,
    );
  }
  await link.expectEqual();
  for (const table of await baseTables(link.target))
    await link.target.query(`UPDATE ${table} SET v = 0; UPDATE ${table} SET n = 5 LIMIT 1`);
  await link.agent.cli('resync', 'main');
  await link.expectEqual();
});
