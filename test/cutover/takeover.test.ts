import { expect, test } from 'vitest';
import { moveTables } from '../../agent/control/api/cutover.ts';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import type { Database } from '../support/database.ts';
import { installOldTool, OldTool } from '../support/old-tool.ts';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import { binlogFromNow } from './target-log.ts';

const servers = useServers();
const TABLES = ['orders', 'items', 'payments'];

const databases = async (server: Server, count: number) => {
  const made: Database[] = [];
  while (made.length < count) made.push(await server.database());
  return made;
};

/** Each source has ids of its own. The pause keeps the old tool from falling ever further behind. */
const shop = (source: number) => (random: (limit: number) => number) => {
  const [table, id, v] = [TABLES[random(3)], source * 100 + random(30), `'v${random(1e6)}'`];
  const statement = [
    `INSERT INTO ${table} VALUES (${id}, ${random(9)}, ${v})`,
    `UPDATE ${table} SET v = ${v} WHERE id = ${id}`,
    `UPDATE ${table} SET seller_id = ${random(9)} WHERE id = ${id}`,
    `DELETE FROM ${table} WHERE id = ${id}`,
  ][random(4)];
  return `${statement}; DO SLEEP(0.01)`;
};

/** For each table and shard, its rows; as the sources have them, or as the shards do. */
async function layouts(sources: Database[], shards: Database[]) {
  const rows = async (db: Database, table: string) => db.rows(`SELECT id, seller_id, v FROM ${table} ORDER BY id`);
  const [wanted, found] = [{}, {}];
  for (const table of TABLES) {
    const all = (await Promise.all(sources.map((source) => rows(source, table)))).flat().sort(([a], [b]) => a - b);
    for (const [index, shard] of shards.entries()) {
      wanted[`${table} ${index}`] = all.filter(([, seller]) => seller % shards.length === index);
      found[`${table} ${index}`] = await rows(shard, table);
    }
  }
  return { wanted, found };
}

test.each([
  { tool: 'an unguarded', guarded: false, sourceCount: 2, shardCount: 3 },
  { tool: 'a guarded', guarded: true, sourceCount: 1, shardCount: 2 },
])('three waves take over from $tool old tool under traffic', async ({ guarded, sourceCount, shardCount }) => {
  const [sources, shards] = [await databases(servers.source, sourceCount), await databases(servers.target, shardCount)];
  await installOldTool(sources, shards, TABLES, guarded);
  await using running = new AsyncDisposableStack();
  const tools = TABLES.map((table) => running.use(new OldTool(sources, shards, table, guarded).start()));
  const traffic = sources.map((source, index) => running.use(new Traffic(source, shop(index), index + 1)));
  const flow = () => Promise.all(traffic.map((one) => one.advance(30)));
  await flow();

  const written = binlogFromNow(servers.target);
  await using agent = await Agent.start({
    source: sources.map(({ url }) => url),
    target: { shards: shards.map(({ url }) => url) },
    tables: Object.fromEntries(TABLES.map((table, index) => [table, { shard_by: 'seller_id', wave: index + 1 }])),
    stage: 'verify',
    lanes: 2,
    repair: { auto: false },
    old_tool: { max_lag: '1s', ...(guarded ? { stamp_column: 'sync_seq', unit: 'ms' } : {}) },
  });
  const move = async (wave: number, stage) => {
    const result = await moveTables(agent.client, 'main', { stage, wave, force: true });
    await flow();
    return result;
  };
  await agent.wait();
  await flow();
  expect(await agent.json('sync', 'main', 'orders', 'id=1')).toMatchObject({ skipped: 'stage_verify' });
  expect(written()).toBe('');

  await move(1, 'shadow');
  await tools[0].stop();
  await move(1, 'live');
  expect((await move(1, 'verify')).warnings).toEqual([expect.stringContaining('nobody writing orders')]);
  await agent.wait();
  const steppedBack = binlogFromNow(servers.target);
  tools[0].start();
  await flow();
  expect(steppedBack()).toBe('');
  await move(1, 'shadow');
  await move(2, 'shadow');
  await tools[0].stop();
  await move(1, 'live');

  // The second wave's old tool is stopped just after it has put back an old value and a deleted row.
  await tools[1].stop();
  const [first] = sources;
  await first.query("INSERT INTO items VALUES (900, 0, 'old'), (901, 0, 'deleted')");
  const seq = await first.value('SELECT MAX(seq) FROM old_log WHERE id = 901');
  await first.query("UPDATE items SET v = 'new' WHERE id = 900; DELETE FROM items WHERE id = 901");
  await agent.wait();
  await tools[1].runThrough(seq);
  expect(await shards[0].rows('SELECT v FROM items WHERE id >= 900 ORDER BY id')).toEqual([['old'], ['deleted']]);
  await agent.kill();
  await agent.launch();
  await move(2, 'live');

  await move(3, 'shadow');
  await tools[2].stop();
  await move(3, 'live');
  await Promise.all(traffic.map((one) => one.stop()));
  await agent.wait();
  const { wanted, found } = await layouts(sources, shards);
  expect(found, agent.output).toEqual(wanted);
  expect(await agent.dlq()).toEqual([]);
  await until('every wave to be done', async () => {
    const { waves } = await agent.client.get('/pipelines/main/cutover');
    return waves.every(({ next }) => next.startsWith('Done'));
  });
});

test("it takes over from MariaDB's own replication, and says what that needs", async () => {
  await using primary = await Server.start();
  await using replica = await Server.start();
  await replica.admin.query(`CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${primary.port},
    MASTER_USER = 'root', MASTER_USE_GTID = slave_pos; START SLAVE`);
  const source = await primary.database('shop');
  for (const table of TABLES) await source.query(`CREATE TABLE ${table} (id INT PRIMARY KEY, v INT)`);
  await until('the replica to have the tables', () => replica.admin.query('SELECT * FROM shop.payments'));
  const target = await replica.session('shop');
  const statement = (random) => `${churn(40)(random).replace(' t ', ` ${TABLES[random(3)]} `)}; DO SLEEP(0.005)`;
  await using traffic = new Traffic(source, statement);
  const written = binlogFromNow(replica);
  await using agent = await Agent.start({
    source: source.url,
    target: target.url,
    tables: Object.fromEntries(TABLES.map((table, index) => [table, { wave: index + 1 }])),
    stage: 'verify',
    repair: { auto: false },
    old_tool: { max_lag: '1s' },
  });
  const move = async (stage, wave?: number) => {
    await moveTables(agent.client, 'main', { stage, wave, force: true });
    await traffic.advance(40);
  };

  const { stdout } = await agent.cli('check');
  expect(stdout).toContain('slave_exec_mode=IDEMPOTENT');
  const refused = await agent.cli('shadow', 'main', 'on');
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('slave_exec_mode=IDEMPOTENT') });
  expect(written()).toBe('');
  await replica.admin.query(/SET GLOBAL slave_exec_mode.*/.exec(stdout)[0]);
  expect((await agent.cli('check')).stdout).not.toContain('IDEMPOTENT');

  // A delay of one second has the replica step back over what Tandem has written.
  await replica.admin.query('STOP SLAVE; CHANGE MASTER TO MASTER_DELAY = 1; START SLAVE');
  for (const wave of [1, 2, 3]) await move('shadow', wave);
  await move('verify', 2);
  await move('shadow', 2);
  const [status] = await replica.admin.query('SHOW SLAVE STATUS');
  expect(status).toMatchObject({ Slave_SQL_Running: 'Yes', Last_SQL_Errno: 0 });
  await replica.admin.query('STOP SLAVE');
  await traffic.stop();
  for (const wave of [1, 2, 3]) await moveTables(agent.client, 'main', { stage: 'live', wave, force: true });
  await agent.wait();
  expect(await differences(source, target), agent.output).toEqual([]);
  expect(await agent.dlq()).toEqual([]);
});
