import { expect, test } from 'vitest';
import { numbers, useServers } from '../support/pair.ts';
import { flavor } from '../support/server.ts';

const servers = useServers();
const LINES = 20_000;

test('rows are found without a scan, even where both servers believe that the tables are empty', async () => {
  const unmeasured = 'STATS_PERSISTENT = 1, STATS_AUTO_RECALC = 0';
  await using link = await servers.link(`CREATE TABLE sellers (id INT PRIMARY KEY);
    CREATE TABLE orders (id INT PRIMARY KEY, seller INT,
      FOREIGN KEY (seller) REFERENCES sellers (id) ON DELETE CASCADE) ${unmeasured};
    CREATE TABLE parts (id INT PRIMARY KEY, order_id INT, v INT,
      FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE) ${unmeasured};
    INSERT INTO sellers VALUES (0), (1);
    INSERT INTO orders SELECT n, n % 2 = 0 AND n <= 2400 FROM ${numbers(LINES)};
    INSERT INTO parts SELECT id, id, 0 FROM orders`);
  await link.start();
  const sides = [link.source, link.target];
  const scanned = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Handler_read_next', 'Handler_read_rnd_next')";
  const counts = () => Promise.all(sides.map(async (db) => (await db.rows(scanned)).reduce((n, [, v]) => n + +v, 0)));
  await link.agent.client.pause('main');
  await link.source.query('DELETE FROM sellers WHERE id = 1');
  await link.target.query('UPDATE mysql.innodb_table_stats SET n_rows = 0 WHERE database_name = DATABASE()');
  // This makes each server load the statistics that it has stored.
  for (const db of sides) await db.query('FLUSH TABLES orders, parts');

  const expectNoScan = async (work: () => Promise<unknown>) => {
    const before = await counts();
    await work();
    for (const [at, count] of (await counts()).entries()) expect(count - before[at]).toBeLessThan(LINES);
  };
  const keys = [1, 2, 3, 4].map((id) => ({ id }));
  await expectNoScan(() => link.agent.client.post('/pipelines/main/sync', { table: 'parts', keys }));
  const cascade = () => link.agent.client.resume('main').then(() => link.agent.wait());
  // MySQL cannot be made to search by an index without its name.
  await (flavor === 'mysql' ? cascade() : expectNoScan(cascade));
  await link.expectEqual();
});
