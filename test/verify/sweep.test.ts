import { expect, test } from 'vitest';
import { startSweep } from '../../agent/control/api/sweep.ts';
import { Agent, tandemCommand } from '../support/agent.ts';
import { baseTables, differences } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { Terminal } from '../support/terminal.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import { counts } from './sweep-in-process.ts';

const servers = useServers();
const table = (rows: number, name = 't') =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT); INSERT INTO ${name} SELECT seq, seq FROM seq_1_to_${rows}`;
const DAMAGE = 'UPDATE t SET v = 0 WHERE id = 2; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (-4, 0)';

async function verify(agent: Agent, ...args: string[]) {
  const { code, stdout, stderr } = await agent.cli('verify', '--json', ...args);
  const [report] = JSON.parse(stdout).pipelines ?? expect.fail(stderr);
  return { code, report, found: Object.fromEntries(report.tables.map((one) => [one.table, counts(one)])) };
}

const entries = async (agent: Agent) => (await agent.dlq()).map(({ key, reason }) => `${key.id} ${reason}`).sort();
const targetLog = () => servers.target.admin.value('SELECT @@gtid_binlog_pos');

test("rows changed, removed and added behind Tandem's back are found, shown, settled and repaired", async () => {
  await using link = await servers.link(`${table(100)}; ${table(5, 'other')}`);
  await link.launch({ tables: { t: { rename_columns: { v: 'w' } }, other: {} } });
  const { agent, target } = link;
  // It waits for the first copy.
  expect(await verify(agent)).toMatchObject({ code: 0, report: { equal: true, rows: 105 } });

  await target.query(`${DAMAGE.replace('v =', 'w =')}; UPDATE t SET w = 0 WHERE id = 5`);
  const { code, stdout } = await agent.cli('verify');
  expect(code).toBe(1);
  expect(stdout).toContain('main: 4 rows differ');
  expect(stdout).toMatch(/other +5 +equal\n +t +100 +1 missing, 2 different, 1 extra\n/);
  expect(stdout).toContain('t id=2: different in v.');
  expect(stdout).toContain('`tandem verify main --repair`');
  expect(await entries(agent)).toEqual(['-4 extra', '2 different', '3 missing', '5 different']);
  expect((await agent.status()).sweep).toMatchObject({ running: null, last: { rows: 105, differences: 4 } });
  expect((await verify(agent, '--table', 'other')).found).toEqual({ other: {} });
  expect(await agent.cli('verify', '--table', 'nope')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('no table nope'),
  });

  await target.query('UPDATE t SET w = 5 WHERE id = 5');
  expect(await verify(agent, '--repair')).toMatchObject({ code: 1, found: { t: { repaired: 2, extra: 1 } } });
  expect(await entries(agent)).toEqual(['-4 extra']);
  await target.query('DELETE FROM t WHERE id = -4');
  expect((await verify(agent)).code).toBe(0);
  expect(await entries(agent)).toEqual([]);

  await agent.cli('pause', 'main');
  await link.source.query('UPDATE t SET v = -1 WHERE id IN (9, 10)');
  const paused = await verify(agent);
  expect(paused).toMatchObject({ code: 1, report: { notices: [{ code: 'stream_paused' }] } });
  expect(paused.found).toEqual({ t: { inconclusive: 2 }, other: {} });
  expect(await entries(agent)).toEqual([]);
});

test('live writes and hot rows raise no alarm, and hide no wrong row', async () => {
  await using link = await servers.link(table(6000));
  await link.start();
  await using moving = new Traffic(link.source, churn(5000));
  await using hot = new Traffic(link.source, () => 'UPDATE t SET v = v + 1 WHERE id > 5995');
  await Promise.all([moving.advance(50), hot.advance(50)]);
  expect((await verify(link.agent)).report.differences).toBe(0);
  await link.target.query('UPDATE t SET v = 0 WHERE id = 5500');
  expect((await verify(link.agent)).report.differences).toBe(1);
  expect(await entries(link.agent)).toEqual(['5500 different']);
  await Promise.all([moving.stop(), hot.stop()]);
  expect(await verify(link.agent, '--repair')).toMatchObject({ code: 0, found: { t: { repaired: 1 } } });
});

test('in stage verify nothing is written, and a table that the target lacks does not pass', async () => {
  await using link = await servers.link(`${table(9)}; ${table(1, 'absent')}`);
  await link.target.query(`${table(9)}; ${DAMAGE}`);
  const before = await targetLog();
  await link.start({ stage: 'verify', old_tool: { max_lag: '50ms' } });
  const expected = { t: { missing: 1, different: 1, extra: 1 }, absent: { problem: 'target_table_missing' } };
  expect((await verify(link.agent, '--repair')).found).toEqual(expected);
  await link.agent.stop();
  expect((await verify(link.agent, '--repair')).found).toEqual(expected);
  expect((await verify(link.agent, '--table', 'absent')).code).toBe(1);
  expect(await targetLog()).toBe(before);
});

test('a scheduled sweep goes on after kill -9, but verify starts afresh', async () => {
  await using link = await servers.link(table(9000));
  const { target } = link;
  await target.query(`${table(9000)}; UPDATE t SET v = 0 WHERE id = 8999`);
  const settings = (max_lag: string, verify = {}) => ({ stage: 'verify', old_tool: { max_lag }, verify });
  /** The first rows take long enough for their place to be saved, and the wrong row's judgement never ends. */
  const interrupt = async (begin: () => Promise<unknown>) => {
    using lock = await target.session();
    await lock.query('LOCK TABLES t WRITE');
    await begin();
    const held =
      "SELECT 1 FROM information_schema.processlist WHERE info LIKE '%SHA2(CONCAT%' AND id <> CONNECTION_ID() AND time_ms > 600";
    await until('the sweep to be held up', () => target.value(held));
    await lock.query('UNLOCK TABLES');
    const { sweep } = await link.until('every row to be read', ({ sweep }) => sweep.running?.rows_done === 9000);
    expect(sweep.running).toMatchObject({ table: 't', tables_done: 0, tables_total: 1, eta_ms: expect.any(Number) });
    await link.agent.kill();
  };
  await link.start(settings('1h'));
  const { agent } = link;
  agent.rewrite(link.config(settings('1h', { sweep_every: '1s', sweep_load: 100 })));
  await interrupt(() => agent.client.reload());
  await target.query('UPDATE t SET v = 0 WHERE id = 1');
  agent.rewrite(link.config(settings('10ms', { sweep_every: '1d' })));
  await agent.launch();
  expect((await link.until('the end', ({ sweep }) => sweep.last)).sweep.last).toMatchObject({
    rows: 9000,
    differences: 1,
  });
  expect(await entries(agent)).toEqual(['8999 different']);

  await target.query('UPDATE t SET v = 1 WHERE id = 1');
  agent.rewrite(link.config(settings('1h', { sweep_load: 100 })));
  await agent.cli('reload');
  await interrupt(() => startSweep(agent.client, 'main', null));
  await target.query('UPDATE t SET v = 0 WHERE id = 2');
  agent.rewrite(link.config(settings('10ms')));
  await agent.launch();
  expect((await verify(agent)).found).toEqual({ t: { different: 2 } });
});

test('a terminal shows progress, and a sweep can be cancelled', async () => {
  await using link = await servers.link(table(9));
  await link.start();
  using lock = await link.target.session();
  await lock.query('LOCK TABLES t WRITE');
  using terminal = new Terminal([...(await tandemCommand()), '-c', link.agent.configFile, 'verify']);
  await terminal.shows(/main: 0 of about .* rows, 0 of 1 table done, at t/);
  expect((await link.agent.cli('verify', 'main', '--cancel')).code).toBe(0);
  await terminal.shows('The sweep was cancelled.');
  expect(await terminal.exitStatus()).toBe(2);
  expect((await link.agent.status()).sweep).toEqual({ running: null, last: null });
});

test('with no agent, a target that Tandem has never seen is compared and repaired, and stays unclaimed', async () => {
  await using link = await servers.link(`${table(9)}; ${table(1, 'absent')}`);
  await link.target.query(`${table(9)}; ${DAMAGE}`);
  link.agent = await Agent.prepare(link.config());
  const { agent, target } = link;
  const before = await targetLog();
  const absent = { problem: 'target_table_missing' };
  expect((await verify(agent)).found).toEqual({ t: { missing: 1, different: 1, extra: 1 }, absent });
  expect(await targetLog()).toBe(before);
  expect((await verify(agent, '--repair')).found).toEqual({ t: { repaired: 2, extra: 1 }, absent });
  expect(await baseTables(target)).toEqual(['t']);
  expect(await agent.cli('run')).toMatchObject({ code: 2, stderr: expect.stringContaining('target_filled') });

  await target.query('DROP TABLE t');
  await agent.launch();
  await agent.wait();
  expect(await differences(link.source, target)).toEqual([]);
});

test('with the agent stopped, rows changed since its checkpoint are inconclusive', async () => {
  await using link = await servers.link(table(9));
  await link.start();
  const { agent, source, target } = link;
  await agent.stop();
  await target.query('UPDATE t SET v = 0 WHERE id = 2');
  await source.query('UPDATE t SET v = 70 WHERE id = 7');
  const behind = await verify(agent);
  expect(behind.found).toEqual({ t: { different: 1, inconclusive: 1 } });
  expect(behind).toMatchObject({ code: 1, report: { notices: [{ code: 'agent_behind' }] } });
  await agent.launch();
  expect(await entries(agent)).toEqual(['2 different']);
  await agent.wait();
  await agent.stop();
  expect(await verify(agent, '--repair')).toMatchObject({ code: 0, found: { t: { repaired: 1 } } });
  await agent.launch();
  await link.expectEqual();

  await agent.stop();
  await target.query(`DROP DATABASE ${target.name}`);
  expect((await agent.cli('verify')).code).toBe(2);
});

test('each shard is compared with its share, and a row on the wrong one is moved', async () => {
  await using link = await servers.link(`${table(300)}; CREATE TABLE items (id INT PRIMARY KEY, t_id INT);
    INSERT INTO items SELECT seq + 1, seq FROM seq_1_to_300`);
  using odd = await servers.target.database();
  const { source, target: even } = link;
  await link.start({
    target: { shards: [even.url, odd.url] },
    tables: { t: { shard_by: 'v' }, items: { shard_by: { table: 't', match: { t_id: 'id' }, column: 'v' } } },
  });
  const { agent } = link;
  expect(await verify(agent)).toMatchObject({ code: 0, report: { rows: 600 } });

  const misplace = async () => {
    await even.query('INSERT INTO t VALUES (7, 7); UPDATE items SET t_id = 0 WHERE id = 3');
    await odd.query('DELETE FROM t WHERE id = 7');
  };
  await misplace();
  expect((await verify(agent)).found).toEqual({ t: { missing: 1, misplaced: 1 }, items: { different: 1 } });
  expect((await verify(agent, '--repair')).code).toBe(0);
  await agent.stop();
  await misplace();
  expect((await verify(agent, '--repair')).code).toBe(0);
  expect(await even.rows('SELECT * FROM t')).toEqual(await source.rows('SELECT * FROM t WHERE v % 2 = 0'));
  expect(await odd.rows('SELECT * FROM t')).toEqual(await source.rows('SELECT * FROM t WHERE v % 2 = 1'));

  await odd.query(`DROP DATABASE ${odd.name}`);
  const lost = { problem: 'database_missing' };
  expect(await verify(agent)).toMatchObject({ code: 1, found: { t: lost, items: lost } });
});
