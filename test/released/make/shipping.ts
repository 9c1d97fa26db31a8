import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { Freezer, order } from './freeze.ts';

// A feed's server, a site that is behind it, and a folder of segments that nobody has imported.

await using freezer = await Freezer.start('shipping');
const [source, target] = await Promise.all([freezer.source.database('shop'), freezer.target.database('north')]);
await source.query(`CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40));
  CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL,
    FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE);
  CREATE TABLE kinds (id BIGINT UNSIGNED PRIMARY KEY, amount DECIMAL(30, 10), rate DOUBLE, flags BIT(9), day DATE,
    span TIME(3), seen DATETIME(6), stamped TIMESTAMP(2) NULL, made YEAR, city VARCHAR(20) CHARSET latin1, body TEXT,
    photo MEDIUMBLOB, state ENUM('open', 'shut'), tags SET('a', 'b'), doc JSON, spot POINT);
  CREATE VIEW names AS SELECT name FROM customers;
  INSERT INTO customers SELECT seq, CONCAT('c', seq) FROM seq_1_to_6;
  INSERT INTO orders SELECT seq, CEIL(seq / 2) FROM seq_1_to_12`);
// The photo does not compress, so that its segment has two frames.
const kinds = (id: string, photoBytes: number) => `INSERT INTO kinds VALUES (${id}, -12345678901234567890.0123456789,
  0.1e0 + 0.2e0, b'100000001', '0000-00-00', '-838:59:58.999', '1999-12-31 23:59:59.999999', '2038-01-18 03:14:07.99', 2155,
  'Malmö', '한😀 ', CONCAT(X'00FF', ${Array(photoBytes / 1000).fill('RANDOM_BYTES(1000)')}), 'shut', 'a,b', '{"a": [1]}', POINT(1, 2))`;
await source.query(`${kinds('18446744073709551615', 1000)}; INSERT INTO kinds (id) VALUES (0)`);

const env = { FEED_PORT: `${await freePort()}` };
const changes = `shipped: "http://127.0.0.1:\${FEED_PORT}/shop", key_file: ship.key, poll: 50ms`;
await using server = await freezer.agent(
  `shipping:
  listen: 127.0.0.1:\${FEED_PORT}
  feeds:
    shop:
      source: mysql://root@source/shop
      key_file: ship.key
      segment_age: 100ms
      retention: 3650d
`,
  env,
);
await using site = await freezer.agent(
  `pipelines:
  main:
    changes: { ${changes}, site: north }
    target: mysql://root@target/north
    schema: mirror
    repair: { auto: false }
`,
  env,
);
await using downloader = await freezer.agent(
  `pipelines:
  main:
    changes: { ${changes}, site: south, mode: download, folder: segments }
`,
  env,
);
await order(server, 'keygen', 'ship.key');
for (const { folder } of [site, downloader]) copyFileSync(join(server.folder, 'ship.key'), join(folder, 'ship.key'));
for (const agent of [server, site, downloader]) await agent.launch();
await site.wait();
await downloader.wait();

await target.query('ALTER TABLE customers MODIFY name VARCHAR(8)');
await source.query("INSERT INTO customers VALUES (20, 'too long for the site')");
await site.wait();
assert.equal((await site.dlq()).length, 1);

// The site downloads these, and does not import them.
await order(site, 'pause', 'main');
await source.query(
  `UPDATE customers SET name = 'waiting' WHERE id = 2; DELETE FROM customers WHERE id = 1; ${kinds('7', 17_000)}`,
);
await order(server, 'wait');
const feed = async () => (await server.client.status()).shipping.feeds[0];
const { last } = (await feed()).log;
const { imported } = await until('the download', async () => {
  const { receiving } = await site.status();
  return receiving.downloaded === last && receiving;
});
assert(imported < last);
await site.stop();

// Only the server and the downloader have these: statements, a table's copy, and hashes.
await source.query(`CREATE TABLE notes (id INT PRIMARY KEY, body VARCHAR(20)); INSERT INTO notes VALUES (1, 'one');
  ALTER TABLE orders ADD token INT NOT NULL DEFAULT (FLOOR(id * 7)); UPDATE kinds SET state = 'open' WHERE id = 0`);
await order(server, 'wait');
await until('the copies', async () => (await feed()).owed.length + (await feed()).work.length === 0);
const { hashed_ms } = await feed();
await order(server, 'feed', 'hash', 'shop');
await until('the hashes', async () => (await feed()).hashed_ms !== hashed_ms);
await source.query("UPDATE notes SET body = 'last' WHERE id = 1");
await downloader.wait();
freezer.write('answers/feed.json', JSON.stringify(await feed()));
await downloader.stop();
await server.stop();

for (const [name, agent] of Object.entries({ server, site, downloader })) freezer.keepAgent(name, agent);
await freezer.keepTarget(target);
await freezer.keepTarget(source, 'shipped');
await source.query("INSERT INTO notes VALUES (2, 'not shipped yet')");
await freezer.keepSource(source);
