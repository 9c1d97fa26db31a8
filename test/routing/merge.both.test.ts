import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';
import { BY_SELLER, Fleet, SHOP } from './fleet.ts';

const servers = useServers();

test('rows move between sources, a key that two hold is parked, and no statement reaches past its source', async () => {
  const table = 'CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))';
  await using fleet = await Fleet.on([servers.source, servers.source], [servers.target], table);
  const [east, west] = fleet.sources;
  const held = async (name = 't') => {
    await fleet.agent.wait();
    return (await fleet.target.rows(`SELECT id, v FROM ${name} ORDER BY id`)).map((row) => row.join(':')).join(' ');
  };
  await east.query(`INSERT INTO t VALUES (1, 'e'), (2, 'e'), (3, 'e'), (4, 'e'), (9, 'e');
    ALTER TABLE t ADD only_east INT NOT NULL DEFAULT 1; ALTER TABLE t ALTER only_east DROP DEFAULT`);
  await west.query(`INSERT INTO t VALUES (5, 'w'), (9, 'w'); CREATE TABLE w LIKE t; INSERT INTO w VALUES (1, 'w')`);
  await fleet.start({ stamp: { commit_time: 'version' } });
  expect(await fleet.parked()).toEqual(['t 9']);
  expect(await held('w')).toBe('1:w');

  await west.query("INSERT INTO t VALUES (1, 'w'), (3, 'w')");
  await east.query('DELETE FROM t WHERE id IN (2, 9)');
  expect(await fleet.parked()).toEqual(['t 1', 't 3']);
  expect(await held()).toBe('1:e 3:e 4:e 5:w 9:w');
  await east.query('DELETE FROM t WHERE id = 1');
  await west.query("INSERT INTO t VALUES (2, 'w'); DELETE FROM t WHERE id = 3");
  expect(await held()).toBe('1:w 2:w 3:e 4:e 5:w 9:w');

  // Read from the two logs side by side, these come in another order than they were made in.
  await fleet.whileStopped(async () => {
    await west.query("UPDATE t SET v = 'old' WHERE id = 5; DELETE FROM t WHERE id = 5");
    await east.query(
      "INSERT INTO t VALUES (5, 'e', 0); UPDATE t SET v = 'old' WHERE id = 4; DELETE FROM t WHERE id = 4",
    );
    await west.query("INSERT INTO t VALUES (4, 'w')");
  });
  expect(await held()).toBe('1:w 2:w 3:e 4:w 5:e 9:w');

  await east.query('TRUNCATE t');
  expect(await held()).toBe('1:w 2:w 4:w 9:w');
  await east.query(
    `CREATE TABLE _t_new LIKE t; INSERT INTO _t_new VALUES (7, 'e', 0); RENAME TABLE t TO _t_old, _t_new TO t`,
  );
  expect(await held()).toBe('1:w 2:w 4:w 7:e 9:w');

  await west.query('ALTER TABLE t MODIFY v VARBINARY(9)');
  await fleet.agent.wait();
  expect((await fleet.agent.status()).tables.find(({ name }) => name === 't')).toMatchObject({
    state: 'held',
    problem: { code: 'table_unsupported', message: expect.stringContaining('varbinary(9) on another') },
  });
  await east.query('DROP TABLE t');
  expect(await held()).toBe('1:w 2:w 4:w 9:w');
  expect(await fleet.parked()).toEqual([]);
});

test('a key is parked across shards too, and a dead source holds up no insert or update of another', async () => {
  await using frail = await Server.start();
  await using fleet = await Fleet.on([servers.source, frail], [servers.target, servers.target], SHOP);
  await fleet.source.query('INSERT INTO orders VALUES (2, 0, 0), (4, 0, 0)');
  await fleet.start({ tables: BY_SELLER });
  await fleet.sources[1].query('INSERT INTO orders VALUES (2, 1, 0)');
  expect(await fleet.parked()).toEqual(['orders 2']);
  await fleet.sources[1].query('DELETE FROM orders');
  await fleet.expectPlaced();

  await frail.kill();
  await fleet.source.query(`DELETE FROM orders WHERE id = 4; INSERT INTO orders VALUES (6, 1, 0);
    INSERT INTO items VALUES (2, 2, 0), (6, 6, 0); UPDATE items SET v = 1`);
  await until('the items', async () => String(await fleet.onShards('SELECT id FROM items WHERE v = 1')) === '2,6');
  const { problem } = await fleet.until('lag to grow', ({ state, lag_ms }) => state === 'retrying' && lag_ms > 1500);
  expect(problem.message).toContain(`${frail.port}/${fleet.sources[1].name}`);
  await fleet.relaunch(frail);
  await fleet.sources[1].query('INSERT INTO orders VALUES (1, 1, 0); INSERT INTO items VALUES (1, 1, 0)');
  await fleet.expectPlaced();
  await fleet.until('all to be well', ({ state, lag_ms }) => state === 'streaming' && lag_ms < 1500);
});
