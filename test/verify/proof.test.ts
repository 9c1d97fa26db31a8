import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, test } from 'vitest';
import { cutoverStatus } from '../../agent/control/api/cutover.ts';
import { Agent, tandemCommand } from '../support/agent.ts';
import { useServers } from '../support/pair.ts';
import { Terminal } from '../support/terminal.ts';
import { until } from '../support/until.ts';
import { alertOf, follow, statementsIn } from './advice.ts';

const servers = useServers();
const table = (rows: number, name = 't') =>
  `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT); INSERT INTO ${name} SELECT seq, seq FROM seq_1_to_${rows}`;
const often = { sweep_every: '1s', sweep_load: 100 };
const proofs = ({ tables }) => Object.fromEntries(tables.map(({ name, proof }) => [name, proof]));

test('by default each table is swept soon after its copy, on every shard, and not again at a restart', async () => {
  await using link = await servers.link(`${table(20)}; ${table(20, 'wrong')}`);
  const { source, target: even } = link;
  using odd = await servers.target.database();
  using unchecked = await servers.target.database();
  using unswept = await servers.target.database();
  const pipelines = {
    main: link.config({ target: { shards: [even.url, odd.url] }, tables: { '*': { shard_by: 'id' } } }),
    unchecked: link.config({ target: unchecked.url, verify: { enabled: false } }),
    unswept: link.config({ target: unswept.url, verify: { sweep_every: 'never' } }),
  };
  const agent = await Agent.start({ pipelines }, { sweeps: true });
  link.agent = agent;
  await agent.wait();
  const copiedMs = Date.now();
  await odd.query('UPDATE wrong SET v = 0 WHERE id = 7');
  expect((await agent.cli('status')).stdout).toMatch(/Proved +t: never\n +wrong: never/);
  await source.query(table(3, 'later'));

  const swept = await link.until('the proofs', (status) => {
    const { t, later, wrong } = proofs(status);
    return t.proved_ms && later?.proved_ms && wrong.doubt && !status.sweep.running;
  });
  const { t, wrong } = proofs(swept);
  expect(t.proved_ms - copiedMs).toBeLessThan(30_000);
  expect(wrong).toEqual({ proved_ms: null, doubt: '1 row different', problem: null, overdue: false });
  expect(await agent.dlq()).toMatchObject([{ table: 'wrong', key: { id: '7' } }]);
  const { stdout } = await agent.cli('status');
  expect(stdout).toMatch(/wrong: never; last sweep: 1 row different\n +t: equal .* ago/);
  expect(stdout).not.toContain('Nothing needs a person');

  using terminal = new Terminal([...(await tandemCommand()), '-c', agent.configFile], { columns: 120, rows: 40 });
  await terminal.shows('1 table never proved');
  terminal.press('2');
  await terminal.shows(/PROVED[\s\S]* t +streaming .* ago[\s\S]* wrong +streaming .* never/);
  for (const name of ['unchecked', 'unswept'])
    expect((await agent.status(name)).sweep).toEqual({ running: null, last: null });

  await agent.kill();
  await agent.launch();
  await agent.wait();
  expect(await agent.status()).toMatchObject({ sweep: swept.sweep, tables: swept.tables });
  expect((await agent.cli('verify', 'main', '--repair')).code).toBe(0);
  expect(proofs(await agent.status()).wrong).toMatchObject({ proved_ms: expect.any(Number), doubt: null });
});

test('a scheduled sweep leaves out rows that were never to be copied, until the table has once been whole', async () => {
  await using link = await servers.link(table(3000));
  await link.start({ snapshot: { mode: 'never' }, repair: { after: '1ms' }, verify: often });
  const { agent, source, target } = link;
  await source.query('INSERT INTO t VALUES (5000, 1)');
  await agent.wait();
  await target.query('UPDATE t SET v = 2');
  await until('the changed row to be repaired', async () => (await target.value('SELECT v FROM t')) === 1);
  const doubt = '3,000 rows missing, 3,000 rows of these not parked';
  expect(proofs(await link.until('a sweep', (status) => proofs(status).t.doubt === doubt)).t.proved_ms).toBeNull();
  expect([await agent.dlq(), await target.value('SELECT COUNT(*) FROM t')]).toEqual([[], 1]);

  await agent.cli('resync', 'main');
  await link.until('a proof', (status) => proofs(status).t.proved_ms);
  await target.query('DELETE FROM t WHERE id = 9');
  await until('the lost row to be repaired', () => target.value('SELECT v FROM t WHERE id = 9'));
});

test("a scheduled sweep parks only some of an adopted table's history, and still finds a wrong row behind it", async () => {
  await using link = await servers.link(`${table(9)}; UPDATE t SET id = id + 20000`);
  const { target } = link;
  await target.query(table(12_000));
  await link.start({ stage: 'live', verify: often });
  await target.query('UPDATE t SET v = 0 WHERE id = 20005');
  const status = await link.until('the wrong row', (now) => proofs(now).t.doubt?.includes('1 row different'));
  expect(proofs(status).t.doubt).toBe(
    '12,000 rows only on the target, 1 row different, 11,000 rows of these not parked',
  );
  expect(status.dlq.open).toBe(1001);
  expect(status.tables[0].much_parked).toBeUndefined();
  expect(await target.value('SELECT COUNT(*) FROM t')).toBe(12_009);
});

test('a scheduled sweep waits while the stream has a backlog, says so, and lets verify pass', async () => {
  await using link = await servers.link(`${table(9)}; ${table(9, 'stuck')}`);
  await link.start({ verify: often });
  const { agent, source, target } = link;
  await agent.client.pause('main');
  await source.query('UPDATE stuck SET v = 0');
  await link.until('the sweep to give way', ({ sweep }) => sweep.giving_way);
  using lock = await target.session();
  await lock.query('BEGIN; SELECT * FROM stuck FOR UPDATE');
  await agent.client.resume('main');
  const before = await link.until('a backlog', ({ queued_bytes, lag_ms }) => queued_bytes > 0 && lag_ms > 1000);
  const behindMs = Date.now();
  const after = await link.until(
    'a longer one',
    ({ lag_ms, sweep }) => lag_ms > before.lag_ms + 3000 && sweep.giving_way,
  );
  expect(proofs(after).t.proved_ms ?? 0).toBeLessThan(behindMs);
  expect((await agent.cli('status')).stdout).toContain('waiting for the stream to catch up');
  expect((await agent.cli('verify', '--table', 't')).code).toBe(0);

  const releasedMs = Date.now();
  await lock.query('COMMIT');
  await link.until('the sweep to go on', (status) => proofs(status).stuck.proved_ms > releasedMs);
  await link.expectEqual();
});

test('an overdue proof is an alert, and its advice ends it', async () => {
  await using link = await servers.link(table(9));
  await link.start({ verify: { sweep_every: '1d' } });
  const { agent, target } = link;
  const db = () => new Sqlite(join(agent.folder, 'tandem-state', 'state.db'));
  await agent.cli('verify');
  await agent.client.pause('main');
  await link.whileStopped(async () => {
    const state = db();
    const threeDaysAgo = Date.now() - 3 * 86_400_000;
    const aged = "json_set(record, '$.enrolledMs', :ms, '$.cleanMs', :ms, '$.provedMs', :ms)";
    state.prepare(`UPDATE documents SET record = ${aged} WHERE name = 'sweep/t'`).run({ ms: threeDaysAgo });
    state.close();
    await target.query('UPDATE t SET v = 0 WHERE id = 2');
  });
  const { next } = await alertOf(agent, 'proof_overdue');
  await agent.client.resume('main');
  const { stdout } = await follow(agent, next, 'verify');
  expect(proofs(await agent.status()).t.overdue).toBe(true);
  expect((await follow(agent, stdout, 'verify')).code).toBe(0);
  expect(proofs(await agent.status()).t.overdue).toBe(false);
  await link.expectEqual();
});

test('the gate for a clean sweep does not pass over a column that the target lacks', async () => {
  await using link = await servers.link(`${table(9)}; ALTER TABLE t ADD note INT`);
  await link.target.query(table(9));
  await link.start({ stage: 'verify' });
  const { agent } = link;
  const passes = async () =>
    (await cutoverStatus(agent.client, 'main')).waves[0].gates.find(({ name }) => name === 'clean_sweep').passes;
  const { stdout } = await agent.cli('verify');
  expect(await passes()).toBe(false);
  await link.target.query(statementsIn(stdout)[0]);
  expect((await agent.cli('verify')).code).toBe(0);
  expect(await passes()).toBe(true);
});

test('a column that only one of the merged sources has is not copied, and verify says so', async () => {
  await using link = await servers.link(table(1));
  using second = await servers.source.database();
  await second.query('CREATE TABLE t (id INT PRIMARY KEY, v INT, note INT); INSERT INTO t VALUES (2, 2, 2)');
  await link.start({ source: [link.source.url, second.url] });
  const { code, stdout } = await link.agent.cli('verify');
  expect([code, stdout]).toEqual([1, expect.stringContaining('Column note of table t is not copied.')]);
  expect(stdout).toContain('Add what is missing to the target and to every source.');
  for (const db of [link.source, link.target]) await db.query('ALTER TABLE t ADD IF NOT EXISTS note INT');
  expect((await link.agent.cli('verify')).code).toBe(0);
  expect(await link.target.rows('SELECT note FROM t ORDER BY id')).toEqual([[null], [2]]);
});

test('status does not say that all is well after a sweep that could not compare a table', async () => {
  await using link = await servers.link('CREATE TABLE t (id INT UNIQUE, v INT); INSERT INTO t VALUES (1, 1)');
  await link.start({ tables: { t: { key: 'id' } } });
  const { agent, target } = link;
  const headline = async () => (await agent.cli('status')).stdout.split('\n')[0];
  await target.query('INSERT INTO t VALUES (NULL, 2)');
  expect((await agent.cli('verify')).stdout).toContain('NULL in their key');
  expect(await headline()).toBe('No alert yet, but the last sweep could not compare 1 table.');
  await target.query('DELETE FROM t WHERE id IS NULL');
  expect((await agent.cli('verify')).code).toBe(0);
  expect(await headline()).toBe('Nothing needs a person.');
});
