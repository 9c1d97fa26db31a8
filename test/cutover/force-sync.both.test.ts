import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { moveTables } from '../../agent/control/api/cutover.ts';
import { syncRows } from '../../agent/control/api/force-sync.ts';
import { connectSocket } from '../../agent/control/socket-address.ts';
import type { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { numbers, useServers } from '../support/pair.ts';
import { until } from '../support/until.ts';
import { binlogFromNow } from './target-log.ts';

const servers = useServers();
const PATIENT = { timeout_ms: 60_000 };

/** Sends the body as it is written, so that its numbers keep their digits. */
async function post(agent: Agent, body: string) {
  const socket = await connectSocket(agent.client.socketPath);
  const response = await new Promise((resolve, reject) => {
    const options = { method: 'POST', path: '/v1/pipelines/main/sync', createConnection: () => socket };
    request(options, resolve).on('error', reject).end(body);
  });
  return { status: response.statusCode, body: await json(response) };
}

test.each([
  { stamps: 'without', settings: {} },
  { stamps: 'with', settings: { stamp: { commit_time: 'src_us', applied_time: 'applied_at' } } },
])('a synced row never goes back, $stamps stamp columns', async ({ settings }) => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20))');
  await link.start(settings);
  const { agent, source, target } = link;
  for (const [id, killed] of [
    [10, false],
    [20, true],
  ]) {
    await agent.client.pause('main');
    await source.query(`INSERT INTO t VALUES (${id}, 'state-A'), (${id + 1}, 'state-A');
      UPDATE t SET v = 'state-B' WHERE id >= ${id};
      UPDATE t SET v = 'state-C' WHERE id = ${id}; DELETE FROM t WHERE id = ${id + 1}`);
    // A schema change keeps the stream from folding the old states away.
    await source.query(`UPDATE t SET v = 'state-B' WHERE id = ${id}; INSERT INTO t VALUES (${id + 1}, 'state-A');
      CREATE TABLE other${id} (id INT PRIMARY KEY);
      UPDATE t SET v = 'state-C' WHERE id = ${id}; DELETE FROM t WHERE id = ${id + 1}`);
    const written = binlogFromNow(servers.target);
    expect((await agent.cli('sync', 'main', 't', `id=${id}`, '--timeout', '1m')).code).toBe(0);
    expect(await target.rows(`SELECT v FROM t WHERE id >= ${id}`)).toEqual([['state-C']]);
    const { rows } = await syncRows(agent.client, 'main', { table: 't', key: { id: id + 1 }, ...PATIENT });
    expect(rows).toMatchObject([{ outcome: 'deleted' }]);
    if (killed) {
      await agent.kill();
      await agent.launch();
    }
    await agent.client.resume('main');
    await link.expectEqual();
    expect(written().match(/state-./g)).toSatisfy((states) => states.every((state) => state === 'state-C'));
  }
  expect((await agent.status()).force_sync).toMatchObject({ calls: 4 });
});

test('keys are exact, any spelling finds its row, and each outcome is told apart', async () => {
  await using link = await servers.link(`CREATE TABLE big (id BIGINT UNSIGNED PRIMARY KEY, v VARCHAR(9));
    CREATE TABLE named (name VARCHAR(9) COLLATE utf8mb4_general_ci, n INT, v INT, PRIMARY KEY (name, n));
    INSERT INTO named VALUES ('Zoë', 1, 1), ('Gone', 1, 1), ('same', 1, 1)`);
  await link.target.query('CREATE TABLE big (id BIGINT UNSIGNED PRIMARY KEY, v VARCHAR(3))');
  await link.start();
  const { agent, source, target } = link;
  await agent.client.pause('main');
  await source.query(`INSERT INTO big VALUES (9007199254740992, 'no'), (9007199254740993, 'yes'), (5, 'too long');
    UPDATE named SET v = 2 WHERE name = 'Zoë'; DELETE FROM named WHERE name = 'Gone'`);

  expect(await post(agent, '{"table":"big","key":{"id":9007199254740993},"timeout_ms":60000}')).toMatchObject({
    status: 200,
    body: { synced: true, skipped: null, rows: [{ key: { id: '9007199254740993' }, outcome: 'written' }] },
  });
  expect(await target.rows('SELECT v FROM big')).toEqual([['yes']]);
  const keys = ['ZOE ', 'gone', 'same', 'never'].map((name) => ({ N: '01', name }));
  expect((await syncRows(agent.client, 'main', { table: 'named', keys, ...PATIENT })).rows).toMatchObject([
    { key: { name: 'Zoë', n: '1' }, outcome: 'written', already_delivered: false },
    { key: { name: 'Gone' }, outcome: 'deleted', already_delivered: false },
    { key: { name: 'same' }, outcome: 'written', already_delivered: true },
    { key: { name: 'never' }, outcome: 'deleted', already_delivered: true },
  ]);
  expect(await target.rows('SELECT name, v FROM named ORDER BY name')).toEqual([
    ['same', 1],
    ['Zoë', 2],
  ]);
  expect(await post(agent, '{"table":"big","keys":[{"id":5},{"id":6}],"timeout_ms":60000}')).toMatchObject({
    status: 409,
    body: { synced: false, error: { code: 'row_parked' }, rows: [{ outcome: 'parked' }, { outcome: 'deleted' }] },
  });

  for (const [body, status, code] of [
    [{ table: 'bgi', key: { id: 1 } }, 404, 'unknown_table'],
    [{ table: 'named', key: { name: 'same' } }, 400, 'key_invalid'],
    [{ table: 'big', key: { id: '1 OR 1=1' } }, 400, 'value_invalid'],
    [{ table: 'big', key: { id: 1.5 } }, 400, 'value_invalid'],
    [{ table: 'big', key: { id: null } }, 400, 'bad_request'],
    [{ table: 'big', keys: Array(1001).fill({ id: 1 }) }, 400, 'bad_request'],
    [{ table: 'big' }, 400, 'bad_request'],
  ]) {
    expect(await post(agent, JSON.stringify(body))).toMatchObject({ status, body: { error: { code } } });
  }

  {
    using locker = await target.session();
    await locker.query('BEGIN; SELECT * FROM big FOR UPDATE');
    const late = await agent.cli('sync', 'main', 'big', 'id=9007199254740993', '--timeout', '300ms');
    expect(late).toMatchObject({ code: 1, stderr: expect.stringContaining('not confirmed') });
  }

  expect((await agent.cli('force-sync', 'main', 'off')).code).toBe(0);
  await agent.kill();
  await agent.launch();
  expect(await post(agent, '{"table":"big","key":{"id":9007199254740992}}')).toMatchObject({
    status: 200,
    body: { synced: false, skipped: 'force_sync_off' },
  });
  expect((await agent.cli('sync', 'main', 'big', 'id=9007199254740992')).code).toBe(1);
  expect(await target.rows('SELECT v FROM big')).toEqual([['yes']]);
  expect((await agent.status()).force_sync).toEqual({ on: false, in_file: true, calls: 7, already_delivered: 3 });
});

test('calls that arrive together share commits, and a lane that is stuck delays only its own keys', async () => {
  await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY, v INT);
    INSERT INTO t SELECT n * 1000, 0 FROM ${numbers(200)}`);
  await link.start();
  const { agent, source, target } = link;
  await agent.client.pause('main');
  const sync = (id) => syncRows(agent.client, 'main', { table: 't', key: { id }, ...PATIENT });
  const ids = Array.from({ length: 200 }, (_, at) => (at + 1) * 1000);
  const commits = async () => Number((await target.rows("SHOW GLOBAL STATUS LIKE 'Com_commit'"))[0][1]);

  await source.query('UPDATE t SET v = 1; DELETE FROM t WHERE id % 7000 = 0');
  const before = await commits();
  const answers = await Promise.all(ids.map(sync));
  // Alone, each call would need at least one commit. How many share one depends on when they arrive.
  expect((await commits()) - before).toBeLessThan(ids.length);
  expect(answers.map(({ rows }) => rows)).toMatchObject(
    ids.map((id) => [{ key: { id: `${id}` }, outcome: id % 7000 === 0 ? 'deleted' : 'written' }]),
  );
  expect(await differences(source, target)).toEqual([]);

  await source.query('UPDATE t SET v = 2');
  using locker = await target.session();
  await locker.query('BEGIN; SELECT * FROM t WHERE id = 1000 FOR UPDATE');
  let answered = 0;
  const stuck = sync(1000);
  const waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'INSERT INTO%'";
  await until('a lane to wait for the lock', () => target.value(waiting));
  const calls = ids.map((id) => sync(id).then(() => answered++));
  await until('the calls of the other lanes', () => answered >= ids.length / 2, 8000);
  await locker.query('COMMIT');
  await Promise.all([stuck, ...calls]);
  expect(await differences(source, target)).toEqual([]);
});

test("in shadow it raises the old tool's stamp, and does not take that for the old tool's work", async () => {
  const columns = 'id INT PRIMARY KEY, v INT, at TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)';
  await using link = await servers.link(`CREATE TABLE t (${columns});
    INSERT INTO t VALUES (1, 1, '2020-01-01'), (2, 1, '2020-01-01'), (3, 1, '2020-01-01')`);
  const { source, target } = link;
  const [hourAgo, future] = [Date.now() - 3_600_000, Date.now() + 3_600_000];
  await target.query(`CREATE TABLE t (${columns}, sync_seq BIGINT); INSERT INTO t VALUES (1, 0, NULL, ${hourAgo})`);
  await link.start({ stage: 'shadow', old_tool: { stamp_column: 'sync_seq', unit: 'ms', max_lag: '1s' } });
  const { agent } = link;
  const sync = (...ids) => syncRows(agent.client, 'main', { table: 't', keys: ids.map((id) => ({ id })), ...PATIENT });
  const wroteAgoMs = async () =>
    (await agent.client.get('/pipelines/main/cutover')).waves[0].tables[0].old_tool_wrote_ago_ms;
  expect(await until('the first look', wroteAgoMs)).toBeGreaterThanOrEqual(3_600_000);

  const before = Date.now();
  await sync(1, 2);
  const stamps = (await target.rows('SELECT sync_seq FROM t WHERE id < 3')).flat();
  for (const stamp of stamps) expect(stamp).toSatisfy((ms) => ms >= before && ms <= Date.now());
  await link.expectEqual();
  // Only a watch that looks past forceSync's stamps can see this lower one.
  await target.query(`UPDATE t SET sync_seq = ${hourAgo + 1}, at = at WHERE id = 3`);
  await until("the old tool's write to be seen", async () => (await wroteAgoMs()) < 3_000_000);
  await moveTables(agent.client, 'main', { stage: 'live', force: true });
  await until('a notice of the old tool', async () => {
    await target.query('UPDATE t SET sync_seq = sync_seq + 1, at = at WHERE id = 3');
    return (await agent.status()).notices.some(({ code }) => code === 'old_tool_writing');
  });

  await sync(1);
  expect(await target.value('SELECT sync_seq FROM t WHERE id = 1')).toBe(stamps[0]);
  await moveTables(agent.client, 'main', { stage: 'shadow' });
  await target.query(`UPDATE t SET sync_seq = ${future}, at = at WHERE id = 2`);
  await sync(2);
  expect(await target.value('SELECT sync_seq FROM t WHERE id = 2')).toBe(future);

  await moveTables(agent.client, 'main', { stage: 'verify' });
  await until('a notice that nobody writes', async () => {
    await source.query('UPDATE t SET v = v + 1');
    return (await agent.status()).notices.some(({ code }) => code === 'old_tool_stopped');
  });
  // Without the table, a pasted command would force every wave.
  expect((await agent.status()).notices).toContainEqual(
    expect.objectContaining({ next: expect.stringContaining('`tandem stage main shadow --table t --force`') }),
  );
});
