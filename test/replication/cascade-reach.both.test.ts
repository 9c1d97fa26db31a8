import { expect, test } from 'vitest';
import { Fleet } from '../routing/fleet.ts';
import { numbers, useServers } from '../support/pair.ts';

const servers = useServers();
const BOTH = 'ON DELETE CASCADE ON UPDATE CASCADE';
const shards = (sql: string) => Fleet.on([servers.source], [servers.target, servers.target, servers.target], sql);
const byId = (...tables: string[]) => ({
  rules: Object.fromEntries(tables.map((table) => [table, { shard_by: 'id' }])),
  places: Object.fromEntries(tables.map((table) => [table, `SELECT *, id AS place FROM ${table}`])),
});

const CHAIN = `CREATE TABLE customers (id INT PRIMARY KEY);
  CREATE TABLE orders (id INT PRIMARY KEY, customer INT, FOREIGN KEY (customer) REFERENCES customers (id) ${BOTH});
  CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ${BOTH});
  CREATE TABLE notes (id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES items (id) ON DELETE SET NULL);
  INSERT INTO customers VALUES (1),(2),(3); INSERT INTO orders SELECT n, 1 + n % 3 FROM ${numbers(9)};
  INSERT INTO items SELECT n, 1 + n DIV 5 FROM ${numbers(40)}; INSERT INTO notes SELECT n, 1 + n DIV 3 FROM ${numbers(100)}`;

test('a cascade reaches rows on other shards than their parents, with no backfill and through a crash', async () => {
  await using fleet = await shards(CHAIN);
  const { rules, places } = byId('customers', 'orders', 'items', 'notes');
  await fleet.start({ tables: rules });
  await fleet.source.query('DELETE FROM customers WHERE id = 1');
  await fleet.expectPlaced(places);
  expect(fleet.agent.output).not.toContain('Backfilled');
  await fleet.source.query('DELETE FROM customers WHERE id = 2');
  await fleet.agent.kill();
  await fleet.agent.launch();
  await fleet.expectPlaced(places);
});

test('on adopted shards, the middle rows that one shard removes explain the rows on the others', async () => {
  await using fleet = await shards(CHAIN);
  const { rules, places } = byId('customers', 'orders', 'items', 'notes');
  for (const [index, target] of fleet.targets.entries()) {
    const others = Object.keys(rules).map((table) => `DELETE FROM ${table} WHERE id % 3 <> ${index}`);
    await target.query(`${CHAIN}; SET foreign_key_checks = 0; ${others.join(';')}`);
  }
  await fleet.start({ tables: rules, stage: 'shadow' });
  await fleet.source.query('DELETE FROM customers WHERE id = 1');
  await fleet.expectPlaced(places);
});

test('a cascade runs down a sharded tree that refers to itself', async () => {
  await using fleet =
    await shards(`CREATE TABLE nodes (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES nodes (id) ON DELETE CASCADE);
    INSERT INTO nodes SELECT n, NULLIF(n DIV 2, 0) FROM ${numbers(200)} ORDER BY n`);
  const { rules, places } = byId('nodes');
  await fleet.start({ tables: rules });
  await fleet.source.query('DELETE FROM nodes WHERE id = 2; INSERT INTO nodes VALUES (17, 3)');
  await fleet.expectPlaced(places);
});

test('a cascade passes through a generated column', async () => {
  await using link = await servers.link(`CREATE TABLE a (id INT PRIMARY KEY);
    CREATE TABLE b (id INT PRIMARY KEY, a INT, code INT AS (id * 10) STORED, UNIQUE (code), FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
    CREATE TABLE c (id INT PRIMARY KEY, code INT, FOREIGN KEY (code) REFERENCES b (code) ON DELETE CASCADE);
    INSERT INTO a VALUES (1),(2); INSERT INTO b (id, a) VALUES (1,1),(2,2); INSERT INTO c VALUES (1,10),(2,20)`);
  await link.start();
  await link.source.query('DELETE FROM a WHERE id = 1');
  await link.expectEqual();
});

test('with no first copy, a cascade passes through rows that the target never had, and copies no old row', async () => {
  await using link = await servers.link(`CREATE TABLE a (id INT PRIMARY KEY);
    CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ${BOTH});
    CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b (id) ${BOTH});
    INSERT INTO a VALUES (1),(2); INSERT INTO b VALUES (1,1),(2,2); INSERT INTO c VALUES (9,2)`);
  await link.start({ snapshot: { mode: 'never' } });
  await link.source.query('INSERT INTO c VALUES (1,1),(2,2)');
  await link.agent.wait();
  await link.source.query('DELETE FROM a WHERE id = 1');
  await link.agent.wait();
  expect(await link.target.rows('SELECT * FROM c')).toEqual([[2, 2]]);
});

test.each(['CASCADE', 'SET NULL'])('ON DELETE %s reaches a child that only the source calls equal', async (rule) => {
  const tables = (
    collation: string,
    key: string,
  ) => `CREATE TABLE p (id VARCHAR(9) PRIMARY KEY) CHARSET utf8mb4 COLLATE ${collation};
    CREATE TABLE c (id INT PRIMARY KEY, p VARCHAR(9), ${key}) CHARSET utf8mb4 COLLATE ${collation}`;
  await using link =
    await servers.link(`${tables('utf8mb4_general_ci', `FOREIGN KEY (p) REFERENCES p (id) ON DELETE ${rule}`)};
    INSERT INTO p VALUES ('abc'),('x'); INSERT INTO c VALUES (1,'ABC'),(2,'àbc'),(3,'x')`);
  await link.target.query(tables('utf8mb4_bin', 'KEY (p)'));
  await link.start();
  await link.source.query("DELETE FROM p WHERE id = 'abc'");
  await link.expectEqual();
});

test('a cascade passes through a middle row that arrived while its table was held', async () => {
  await using link = await servers.link(CHAIN);
  await link.start();
  await link.target.query(
    'SET foreign_key_checks = 0; RENAME TABLE orders TO kept; CREATE TABLE orders SELECT * FROM kept',
  );
  await link.until('the table to be held', ({ tables }) => tables.some(({ state }) => state === 'held'));
  await link.source.query('INSERT INTO orders VALUES (50, 1); INSERT INTO items VALUES (500, 50)');
  await link.agent.wait();
  await link.whileStopped(async () => {
    await link.target.query('ALTER TABLE orders ADD PRIMARY KEY (id)');
    await link.source.query('DELETE FROM customers WHERE id = 1');
  });
  await link.expectEqual();
});

test('a table that every shard holds whole is spread when a mirror renames it to a sharded name', async () => {
  await using fleet = await shards(`CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT n FROM ${numbers(9)}`);
  const { rules, places } = byId('t');
  await fleet.start({ schema: 'mirror', tables: { ...rules, '*': {} } });
  await fleet.source.query('CREATE TABLE fresh LIKE t; INSERT INTO fresh SELECT * FROM t WHERE id % 2');
  await fleet.agent.wait();
  await fleet.source.query('RENAME TABLE t TO stale, fresh TO t; DROP TABLE stale');
  await fleet.expectPlaced(places);
});
