import assert from 'node:assert/strict';
import { FaultProxy } from '../../support/proxy.ts';
import { flavor } from '../../support/server.ts';
import { until } from '../../support/until.ts';
import { Freezer, order, stateValue, unlogged } from './freeze.ts';

// Pipelines between databases. Each function leaves one agent's folder, with its source and its target.

const values = (count: number, row: (id: number) => string) =>
  Array.from({ length: count }, (_, at) => `(${row(at + 1)})`).join();

const pair = (name: string) => Promise.all([freezer.source.database(name), freezer.target.database(name)]);

/** Stages, toggles, a mark and every kind of DLQ entry. It is paused, and stopped cleanly. */
async function operated() {
  const [source, target] = await pair('operated');
  const tables = (width: number) => `
    CREATE TABLE accounts (id INT PRIMARY KEY, name VARCHAR(${width}) CHARSET utf8mb4, city VARCHAR(20) CHARSET latin1,
      balance DECIMAL(30, 10), rate DOUBLE, photo BLOB, seen DATETIME(6), kind ENUM('open', 'shut'));
    INSERT INTO accounts VALUES ${values(12, (id) => `${id}, 'n${id}', 'Oslo', ${id}.5, 0.25, 'x', '2020-01-01', 'open'`)};
    CREATE TABLE notes (id INT PRIMARY KEY, body VARCHAR(20));
    INSERT INTO notes VALUES (1, 'one'), (2, 'two');
    CREATE TABLE ledger LIKE notes; INSERT INTO ledger SELECT * FROM notes;
    CREATE TABLE audit LIKE notes; INSERT INTO audit SELECT * FROM notes`;
  await source.query(tables(40));
  await target.query(`${tables(8)}; ALTER TABLE accounts ADD remark VARBINARY(20)`);
  await using agent = await freezer.agent(`pipelines:
  main:
    source: mysql://root@source/operated
    target: mysql://root@target/operated
    stage: verify
    old_tool: { max_lag: 1s }
    # A kept row is deleted 7 days after its second check was due.
    repair: { recheck_after: 3650d }
`);
  await agent.launch();
  await agent.wait();
  await order(agent, 'repair', 'main', 'off');
  for (const [table, stage] of Object.entries({ accounts: 'live', notes: 'shadow', audit: 'off' }))
    await order(agent, 'stage', 'main', stage, '--table', table, '--force');
  const handover = "SELECT record ->> 'handover' FROM tables WHERE tbl = 'accounts'";
  await until('the handover to end', () => stateValue(agent, handover) === 'done', 170_000);
  await agent.wait();

  await target.query(`UPDATE accounts SET name = 'wrong' WHERE id IN (1, 3, 5); DELETE FROM accounts WHERE id = 2;
    UPDATE accounts SET name = '한😀 ', city = 'Malmö', balance = -12345678901234567890.0123456789, rate = 0.1e0 + 0.2e0,
      photo = X'00FF275C800A', seen = '1999-12-31 23:59:59.999999', kind = 'shut', remark = X'FE00' WHERE id = 4;
    INSERT INTO accounts (id, name, remark) VALUES (900, 'history', NULL), (901, 'removed', X'00')`);
  assert.equal((await agent.cli('verify', '--table', 'accounts')).code, 1);
  await source.query("INSERT INTO accounts (id, name) VALUES (20, 'too long for the target')");
  await agent.wait();
  const entries = new Map((await agent.dlq()).map(({ key, id }) => [Number(key.id), `${id}`]));
  await order(agent, 'dlq', 'discard', entries.get(3), '--note', 'Agreed with finance');
  await order(agent, 'dlq', 'replay', entries.get(4), entries.get(5), entries.get(901), '--yes');
  await order(agent, 'dlq', 'restore', entries.get(5));

  // Only its mark keeps the logged image from landing on the row that forceSync wrote.
  await order(agent, 'pause', 'main');
  await source.query("UPDATE accounts SET name = 'older' WHERE id = 6");
  await unlogged(source, "UPDATE accounts SET name = 'newer' WHERE id = 6");
  await order(agent, 'sync', 'main', 'accounts', 'id=6');
  await order(agent, 'force-sync', 'main', 'off');
  await source.query(`UPDATE accounts SET balance = 77 WHERE id = 7; DELETE FROM accounts WHERE id = 8;
    INSERT INTO notes VALUES (3, 'three'); INSERT INTO audit VALUES (3, 'three')`);

  let exported = await order(agent, 'dlq', 'export');
  for (const state of ['repaired', 'discarded', 'restored'])
    exported += await order(agent, 'dlq', 'export', '--state', state);
  freezer.write('answers/entries.jsonl', exported);
  freezer.write('answers/events.json', JSON.stringify(await agent.client.events(0)));
  assert.equal(stateValue(agent, 'SELECT COUNT(*) FROM marks'), 1);
  await agent.stop();
  freezer.keepAgent('operated', agent);
  await freezer.keepTarget(target);
  return source;
}

/** A mirror that is killed with a cascade queued, and its checkpoint past the parent's delete. */
async function mirror() {
  const [source, target] = await pair('mirror');
  await source.query(`CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20));
    CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT NOT NULL,
      FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE);
    CREATE TABLE items (id INT PRIMARY KEY, order_id INT NOT NULL,
      FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
    CREATE TABLE prices (id INT PRIMARY KEY, cents INT);
    INSERT INTO customers VALUES ${values(4, (id) => `${id}, 'c${id}'`)};
    INSERT INTO orders VALUES ${values(8, (id) => `${id}, ${Math.ceil(id / 2)}`)};
    INSERT INTO items VALUES ${values(16, (id) => `${id}, ${Math.ceil(id / 2)}`)};
    INSERT INTO prices VALUES ${values(5, (id) => `${id}, ${id}00`)}`);
  await using agent = await freezer.agent(`pipelines:
  main:
    source: mysql://root@source/mirror
    target: mysql://root@target/mirror
    schema: mirror
    stamp: { commit_time: commit_us, applied_time: applied_at }
`);
  await agent.launch();
  await agent.wait();
  await freezer.keepTarget(target, 'mirror-backup');
  await source.query("UPDATE customers SET name = 'streamed' WHERE id = 2");
  await agent.wait();

  using blocker = await target.session();
  await blocker.query('BEGIN; SELECT * FROM orders WHERE id IN (1, 2) FOR UPDATE');
  await source.query('DELETE FROM customers WHERE id = 1');
  const blocked = "SELECT id FROM information_schema.processlist WHERE info LIKE 'DELETE%orders%' AND time > 0";
  await until('the cascade to be blocked', () => target.value(blocked));
  assert(stateValue(agent, 'SELECT COUNT(*) FROM cascades') > 0);
  await agent.kill();
  for (const [id] of await target.rows(blocked)) await target.query(`KILL ${id}`);
  await until('its session to end', async () => !(await target.value(blocked)));
  assert.equal(await target.value('SELECT COUNT(*) FROM orders WHERE customer_id = 1'), 2);
  assert.equal(await target.value('SELECT COUNT(*) FROM customers'), 3);
  freezer.keepAgent('mirror', agent);
  await freezer.keepTarget(target);
  await source.query("UPDATE customers SET name = 'later' WHERE id = 2; CREATE INDEX by_name ON customers (name)");
  return source;
}

/** Killed in the first copy, with one table done and another part of the way. */
async function copying() {
  const [source, target] = await pair('copying');
  await source.query(`CREATE TABLE small (id INT PRIMARY KEY, v INT); INSERT INTO small VALUES (1, 1), (2, 2);
    CREATE TABLE large (id INT PRIMARY KEY, v TEXT);
    INSERT INTO large VALUES ${values(1500, (id) => `${id}, REPEAT('x', 1000)`)}`);
  using proxy = await FaultProxy.start(freezer.source.port);
  proxy.delayMs = 100;
  void proxy.after(1_100_000, () => proxy.stall());
  const config = `pipelines:
  main:
    source: mysql://root@source/copying
    target: mysql://root@target/copying
    stamp: { applied_time: applied_at }
`;
  await using agent = await freezer.agent(config, { SOURCE_PORT: `${proxy.port}` });
  await agent.launch();
  const rows = "SELECT record ->> '$.copy.rows' FROM tables WHERE tbl = 'large'";
  const smallIsDone = "SELECT record ->> 'copy' IS NULL FROM tables WHERE tbl = 'small'";
  await until('a part of the copy', () => stateValue(agent, rows) >= 100 && stateValue(agent, smallIsDone), 170_000);
  await agent.kill();
  freezer.keepAgent('copying', agent);
  freezer.write('answers/copied-rows.json', `${stateValue(agent, rows)}`);
  assert((await target.value('SELECT COUNT(*) FROM large')) < 1400);
  await freezer.keepTarget(target);
  await source.query(`UPDATE large SET v = 'changed' WHERE id IN (1, 1499); DELETE FROM large WHERE id IN (2, 1500);
    INSERT INTO small VALUES (3, 3)`);
  return source;
}

/** Took over a table with rows that the source has purged. */
async function adopted() {
  const [source, target] = await pair('adopted');
  const table = 'CREATE TABLE payments (id INT PRIMARY KEY, cents INT); INSERT INTO payments VALUES';
  await source.query(`${table} ${values(5, (id) => `${100 + id}, ${id}`)}`);
  await target.query(`${table} ${values(105, (id) => `${id}, ${id % 100}`)}`);
  await using agent = await freezer.agent(`pipelines:
  main:
    source: mysql://root@source/adopted
    target: mysql://root@target/adopted
    stage: live
`);
  await agent.launch();
  await agent.wait();
  await agent.stop();
  assert.equal(await target.value('SELECT COUNT(*) FROM payments'), 105);
  freezer.keepAgent('adopted', agent);
  await freezer.keepTarget(target);
  return source;
}

/** Two sources merged, and split over two shards. */
async function sharded() {
  const sources = [await freezer.source.database('east'), await freezer.source.database('west')];
  const shards = [await freezer.target.database('shard0'), await freezer.target.database('shard1')];
  for (const [at, source] of sources.entries()) {
    await source.query(`CREATE TABLE orders (id INT PRIMARY KEY, seller_id INT NOT NULL);
      INSERT INTO orders VALUES ${values(10, (id) => `${at * 100 + id}, ${id}`)}`);
  }
  await using agent = await freezer.agent(`pipelines:
  main:
    source:
      - mysql://root@source/east
      - mysql://root@source/west
    target:
      shards:
        - mysql://root@target/shard0
        - mysql://root@target/shard1
    tables:
      orders: { shard_by: seller_id }
`);
  await agent.launch();
  await agent.wait();
  await agent.stop();
  freezer.keepAgent('sharded', agent);
  for (const shard of shards) await freezer.keepTarget(shard);
  for (const source of sources) await source.query('UPDATE orders SET seller_id = seller_id + 1 ORDER BY id LIMIT 3');
  return sources;
}

await using freezer = await Freezer.start(flavor);
await freezer.keepSource(await operated(), await mirror(), await copying(), await adopted(), ...(await sharded()));
