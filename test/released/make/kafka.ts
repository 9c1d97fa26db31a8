import assert from 'node:assert/strict';
import { Broker } from '../../support/kafka.ts';
import { until } from '../../support/until.ts';
import { Freezer, order, unlogged } from './freeze.ts';
import { storeCluster } from './store-cluster.ts';

// Two agents do the same work on topics and targets of their own. A test upgrades one in its state folder, and
// replaces the other by an agent that has only what Kafka and the target hold.

const NAMES = ['upgraded', 'replaced'];

const config = (name: string) => `pipelines:
  publisher:
    source: mysql://root@source/shop
    target: kafka://127.0.0.1:\${BROKER_PORT}/${name}.shop
    tables: [customers, orders, notes]
    publish: { partitions: 2 }
  files:
    source: mysql://root@source/shop
    target: kafka://127.0.0.1:\${BROKER_PORT}/${name}.files
    tables: [files]
    publish: { schemas: false }
  relay:
    source: mysql://root@source/shop
    target: kafka://127.0.0.1:\${BROKER_PORT}/${name}.events
    outbox: { table: outbox, key: order_id, payload: body }
    ramp: { path: path }
  sourced:
    source: mysql://root@source/shop
    changes: { kafka: "kafka://127.0.0.1:\${BROKER_PORT}/${name}.shop" }
    target: mysql://root@target/${name}_sourced
    tables: [customers, orders, notes]
    stamp: { applied_time: applied_at }
  sourceless:
    changes: { kafka: "kafka://127.0.0.1:\${BROKER_PORT}/${name}.shop" }
    target: mysql://root@target/${name}_sourceless
    repair: { auto: false }
`;

await using freezer = await Freezer.start('kafka');
// Nothing expires or is compacted, so no offset is missing.
await using broker = await Broker.start(() => ({ 'log.retention.ms': -1, 'log.cleaner.backoff.ms': 3_600_000 }));
const source = await freezer.source.database('shop');
const tables = (foreignKey: string) => `CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(40));
  CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL, placed DATETIME(6), total DECIMAL(12, 2) ${foreignKey});
  CREATE TABLE notes (id INT PRIMARY KEY, body VARCHAR(20))`;
await source.query(`${tables(', FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE')};
  CREATE TABLE files (id INT PRIMARY KEY, content BLOB);
  CREATE TABLE outbox (id INT PRIMARY KEY, order_id INT, body VARCHAR(20), path VARCHAR(3));
  INSERT INTO customers SELECT seq, CONCAT('c', seq) FROM seq_1_to_6;
  INSERT INTO orders SELECT seq, CEIL(seq / 2), '2020-01-01 00:00:00.000001', seq + 0.25 FROM seq_1_to_12;
  INSERT INTO notes VALUES (1, 'one')`);

await using stack = new AsyncDisposableStack();
const [agents, targets] = [[], []];
for (const name of NAMES) {
  await broker.topic(2, {}, `${name}.shop`);
  await broker.topic(1, { 'max.message.bytes': '3000' }, `${name}.files`);
  await broker.topic(1, {}, `${name}.events`);
  targets.push(await freezer.target.database(`${name}_sourced`), await freezer.target.database(`${name}_sourceless`));
  await targets.at(-1).query(tables(''));
  agents.push(stack.use(await freezer.agent(config(name), { BROKER_PORT: `${broker.port}` })));
}
const each = (work: (agent) => Promise<unknown>) => Promise.all(agents.map(work));
const settle = (...pipelines: string[]) =>
  each(async (agent) => {
    for (const pipeline of pipelines) await order(agent, 'wait', pipeline, '--timeout', '3m');
  });
await each((agent) => agent.launch());
await settle('publisher', 'files', 'relay', 'sourced', 'sourceless');

// A row that each consumer parks, a row that is too large for its topic, and a message that waits for the old path.
for (const target of targets) await target.query('ALTER TABLE customers MODIFY name VARCHAR(8)');
await source.query(`INSERT INTO customers VALUES (20, 'too long for a target');
  INSERT INTO files VALUES (1, 'small'), (2, CONCAT(${Array(4).fill('RANDOM_BYTES(1000)')}));
  INSERT INTO outbox VALUES (1, 7, 'sent', 'new'), (2, 8, 'awaited', 'old'), (3, 8, 'held', 'new')`);
await settle('publisher', 'files', 'sourced', 'sourceless');
await each(async (agent) => {
  await until('a held message', async () => (await agent.status('relay')).publishing.ramp.held === 1);
  assert.deepEqual((await agent.dlq()).map(({ pipeline }) => pipeline).sort(), ['files', 'sourced', 'sourceless']);
  await order(agent, 'ramp', 'relay', '25', '--force');
  await order(agent, 'force-sync', 'publisher', 'off');
  await order(agent, 'repair', 'sourced', 'off');
  await order(agent, 'stage', 'sourced', 'off', '--table', 'notes');
  for (const pipeline of ['sourced', 'sourceless']) await order(agent, 'pause', pipeline);
});

// Published, and not yet consumed. Only its mark keeps the message of customer 6 off the row that forceSync wrote.
await source.query(`UPDATE customers SET name = 'older' WHERE id = 6; DELETE FROM customers WHERE id = 1;
  UPDATE orders SET total = 99.99 WHERE id = 3`);
await settle('publisher');
await unlogged(source, "UPDATE customers SET name = 'newer' WHERE id = 6");
await each(async (agent) => {
  await order(agent, 'sync', 'sourced', 'customers', 'id=6');
  await order(agent, 'force-sync', 'sourced', 'off');
  await agent.stop();
});

freezer.write('cluster.json', JSON.stringify(await storeCluster(broker), null, 1));
for (const [at, name] of NAMES.entries()) freezer.keepAgent(name, agents[at]);
for (const target of targets) await freezer.keepTarget(target);
// Not yet published. Only the ledger knows which orders go with customer 2.
await source.query(`DELETE FROM customers WHERE id = 2; INSERT INTO customers VALUES (21, 'unsent');
  INSERT INTO outbox VALUES (4, 7, 'unsent', 'new')`);
await freezer.keepSource(source);
