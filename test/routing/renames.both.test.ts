import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';

const servers = useServers();

test("tables and columns go under other names, and the target's own of the old names are left alone", async () => {
  await using link = await servers.link(`
    CREATE TABLE orders (id INT PRIMARY KEY, a INT, b INT, tag INT UNIQUE, twice INT AS (a * 2) STORED, CONSTRAINT sane CHECK (a < 100));
    CREATE TABLE items (id INT PRIMARY KEY, order_id INT, CONSTRAINT fk FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
    CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY KEY (id) PARTITIONS 2;
    CREATE TABLE notes (id INT PRIMARY KEY, body INT);
    INSERT INTO orders (id, a, b, tag) VALUES (1, 10, 500, 1), (2, 20, 600, 2), (3, 30, 700, 3);
    INSERT INTO items VALUES (1, 1), (3, 3); INSERT INTO parts VALUES (1); INSERT INTO notes VALUES (1, 1)`);
  await link.target.query(`CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (3), (99);
    CREATE TABLE notes (id INT PRIMARY KEY, text INT, body INT DEFAULT -1);
    CREATE TABLE taken (no INT PRIMARY KEY); INSERT INTO taken VALUES (5)`);
  const tables = {
    orders: { rename: 'sales', rename_columns: { ID: 'sale no', a: 'b', b: 'a' } },
    items: { rename: 'lines', rename_columns: { order_id: 'sale' } },
    parts: { rename_columns: { id: 'no' } },
    notes: { rename_columns: { body: 'text' } },
  };
  const on = async (sql: string) => (await link.target.rows(sql)).map(String).sort();
  await link.start({ tables, stamp: { commit_time: 'version' } });
  await link.source.query(`BEGIN; UPDATE orders SET tag = 9 WHERE id = 1; UPDATE orders SET tag = 1, a = 21 WHERE id = 2;
    UPDATE orders SET tag = 2 WHERE id = 1; COMMIT; DELETE FROM orders WHERE id = 3;
    INSERT INTO notes VALUES (2, 2); TRUNCATE parts; INSERT INTO parts VALUES (2)`);
  await link.agent.wait();
  expect(await on('SELECT `sale no`, b, a, tag, twice FROM sales')).toEqual(['1,10,500,2,20', '2,21,600,1,42']);
  expect(await on('SELECT id, sale FROM `lines`')).toEqual(['1,1']);
  expect(await on('SELECT no FROM parts')).toEqual(['2']);
  expect(await on('SELECT id, text, body FROM notes')).toEqual(['1,1,-1', '2,2,-1']);
  expect((await on('SHOW CREATE TABLE `lines`'))[0]).toContain('FOREIGN KEY (`sale`) REFERENCES `sales` (`sale no`)');
  expect((await link.agent.cli('verify')).code).toBe(0);
  await link.target.query('UPDATE sales SET a = 0 WHERE `sale no` = 2');
  expect((await link.agent.cli('verify')).code).toBe(1);
  expect(await link.agent.dlq()).toMatchObject([{ table: 'orders', key: { id: '2' }, reason: 'different' }]);

  await link.source.query('TRUNCATE items; SET foreign_key_checks = 0; TRUNCATE orders');
  await link.agent.wait();
  expect([await on('SELECT 1 FROM sales'), await on('SELECT id FROM orders')]).toEqual([[], ['3', '99']]);

  // A new name is another table, which is not Tandem's if it is filled.
  link.agent.rewrite(link.config({ tables: { ...tables, parts: { ...tables.parts, rename: 'taken' } } }));
  await link.agent.cli('reload');
  await link.until('a hold', (status) => status.tables.some(({ problem }) => problem?.code === 'target_filled'));
  expect(await on('SELECT no FROM taken')).toEqual(['5']);
});

test('an ignored column never makes a table that Tandem defines refuse rows', async () => {
  const table = (name: string) => `CREATE TABLE ${name} (id INT NOT NULL UNIQUE, pk INT PRIMARY KEY,
    mail CHAR(9) NOT NULL DEFAULT '' UNIQUE, kept INT NOT NULL DEFAULT 7, place POINT NOT NULL, SPATIAL KEY (place));
    INSERT INTO ${name} VALUES (1, 1, 'a', 1, POINT(1, 1)), (2, 2, 'b', 2, POINT(2, 2))`;
  await using link = await servers.link(`${table('created')}; ALTER TABLE created ADD later INT`);
  const rules = { key: ['id'], ignore_columns: ['pk', 'mail', 'kept', 'place', 'later'] };
  await link.start({ schema: 'mirror', tables: { '*': rules } });
  await link.source.query(`${table('replayed')}; ALTER TABLE replayed ADD later INT NOT NULL;
    INSERT INTO replayed VALUES (3, 3, 'c', 3, POINT(3, 3), 3)`);
  await link.expectEqual({ columns: ['id'] });
  for (const name of ['created', 'replayed'])
    expect(await link.target.rows(`SELECT DISTINCT pk, mail, kept, place FROM ${name}`)).toEqual([
      [null, null, 7, null],
    ]);
});

test('a table that cannot be created is held while the others flow, and is tried again', async () => {
  await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE u LIKE t;
    INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)`);
  await link.target.query('CREATE VIEW t AS SELECT 1');
  await link.start();
  await link.source.query('INSERT INTO t VALUES (2); INSERT INTO u VALUES (2)');
  await link.expectEqual({ tables: ['u'] });
  expect((await link.agent.status()).tables[0]).toMatchObject({
    state: 'held',
    problem: { code: 'table_not_created' },
  });
  await link.target.query('DROP VIEW t');
  await link.expectEqual();
});
