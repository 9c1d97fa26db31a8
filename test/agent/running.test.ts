import { existsSync } from 'node:fs';
import { userInfo } from 'node:os';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';

let server: Server;

beforeAll(async () => {
  server = await Server.start();
});
afterAll(() => server.stop());

async function pair() {
  const [source, target] = [await server.database(), await server.database()];
  await source.query("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a')");
  return { source, target, config: { source: source.url, target: target.url } };
}

test('pause holds across a restart, resume and resync work, and each is recorded with its user', async () => {
  const { source, target, config } = await pair();
  await using agent = await Agent.start({ state_dir: `${'deep/'.repeat(30)}state`, pipelines: { 주문: config } });
  await agent.wait();
  expect(await agent.cli('pause', '주문')).toEqual({ code: 0, stdout: '주문: Paused.\n', stderr: '' });
  await source.query("INSERT INTO t VALUES (2, 'b')");
  await agent.kill();
  await agent.launch();
  expect(await agent.cli('wait', '--timeout', '300ms')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('paused'),
  });
  expect((await agent.cli('status')).stdout).toContain('tandem resume 주문');
  expect(await target.value('SELECT COUNT(*) FROM t')).toBe(1);
  expect((await agent.cli('resume', '주문')).code).toBe(0);
  await agent.wait();
  await target.query("INSERT INTO t VALUES (3, 'stray')");
  expect((await agent.cli('resync', '주문', '--table', 'absent')).code).toBe(2);
  expect((await agent.cli('resync', '주문', '--table', 't')).code).toBe(0);
  await agent.wait();
  expect(await differences(source, target)).toEqual([]);
  const recorded = { pipeline: '주문', user: userInfo().username, time_ms: expect.any(Number) };
  expect((await agent.client.events(0)).filter(({ user }) => user !== null)).toMatchObject(
    ['Paused.', 'Resumed.', 'Started to copy table t again.'].map((message) => ({ ...recorded, message })),
  );
});

test('a reload restarts only what changed, and a bad file changes nothing', async () => {
  const [a, b, c, d] = [await pair(), await pair(), await pair(), await pair()];
  await using agent = await Agent.start({ pipelines: { a: a.config, b: b.config, c: c.config } });
  await agent.wait();
  const pipelines = { a: a.config, b: { ...b.config, lanes: 1 }, d: d.config };

  agent.rewrite({ pipelines: { ...pipelines, d: { ...d.config, lane: 2 } } });
  expect(await agent.cli('reload')).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/yaml:\d+: .*Did you mean lanes/),
  });
  agent.rewrite({ state_dir: 'elsewhere', pipelines });
  agent.signal('SIGHUP');
  await until('the refusal in the log', () => agent.output.includes('state_dir cannot change'));
  expect((await agent.client.status()).pipelines.map(({ name }) => name)).toEqual(['a', 'b', 'c']);

  agent.rewrite({ pipelines });
  expect(await agent.json('reload')).toEqual({ added: ['d'], restarted: ['b'], removed: ['c'], unchanged: ['a'] });
  for (const { source } of [a, b, c, d]) await source.query("INSERT INTO t VALUES (2, 'b')");
  await agent.wait();
  for (const { source, target } of [a, b, d]) expect(await differences(source, target)).toEqual([]);
  expect(await c.target.value('SELECT COUNT(*) FROM t')).toBe(1);
  expect((await agent.status('a')).changes_total).toBe(2);

  agent.rewrite({ pipelines: { a: a.config } });
  agent.signal('SIGHUP');
  await until('the reload', async () => (await agent.client.status()).pipelines.length === 1);
});

test('wait outlasts a start, a reload and a restart', async () => {
  const { source, target, config } = await pair();
  await using agent = await Agent.prepare(config);
  const early = agent.cli('wait');
  await agent.launch();
  expect((await early).code).toBe(0);

  await agent.client.pause('main');
  await source.query("INSERT INTO t VALUES (2, 'b')");
  const waiting = agent.cli('wait', 'main');
  expect((await agent.cli('wait', '--timeout', '300ms')).code).toBe(1);
  agent.rewrite({ ...config, lanes: 2 });
  await agent.client.reload();
  await agent.stop();
  await agent.launch();
  await agent.client.resume('main');
  expect(await waiting).toMatchObject({ code: 0 });
  expect(await differences(source, target)).toEqual([]);
});

test('one refused pipeline leaves the others running, and needs a person', async () => {
  const { config } = await pair();
  await using agent = await Agent.start({
    pipelines: { good: config, bad: { ...config, source: `${config.source}_absent` } },
  });
  expect((await agent.cli('wait', 'good')).code).toBe(0);
  expect(await agent.cli('wait')).toMatchObject({ code: 1, stderr: expect.stringContaining('Unknown database') });
  expect((await agent.cli('status')).code).toBe(0);
  expect(await agent.cli('status', '--check')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('Unknown database'),
  });
  expect(await agent.cli('pause', 'god')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean good?'),
  });
  expect(await agent.cli('run')).toMatchObject({ code: 2, stderr: expect.stringContaining('already running') });

  agent.rewrite({ alerts: { lag: '1h' }, pipelines: { good: config } });
  await agent.client.reload();
  expect((await agent.cli('status', '--check', '--socket', agent.client.socketPath)).code).toBe(0);
});

test('dlq list gives every entry over many pages, and shows hidden characters', async () => {
  const [source, target] = [await server.database(), await server.database()];
  await source.query('CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, v TEXT)');
  await target.query('CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, v CHAR(1))');
  await using agent = await Agent.start({
    alerts: { dlq_age: '1ms' },
    pipelines: { main: { source: source.url, target: target.url } },
  });
  await agent.wait();
  expect(await agent.json('dlq', 'list')).toEqual([]);
  const hostile = '\x1b[2J\u202e한';
  await source.query("INSERT INTO t VALUES (?, 'long'); INSERT INTO t SELECT seq, 'long' FROM seq_1_to_1100", [
    hostile,
  ]);
  expect((await agent.cli('wait')).stdout).toBe('main: Caught up, with 1,101 rows in the DLQ.\n');

  const entries = await agent.json('dlq', 'list');
  expect(new Set(entries.map(({ key }) => key.id)).size).toBe(1101);
  expect(entries.find(({ key }) => key.id === hostile)).toMatchObject({
    pipeline: 'main',
    table: 't',
    reason: 'rejected',
  });
  const { stdout } = await agent.cli('dlq', 'list', 'main', '--table', 't');
  expect(stdout).toContain('t id="\\x1b[2J\\u{202e}한"');
  expect(stdout).not.toContain('\x1b');
  expect(await agent.json('dlq', 'list', '--limit', '3')).toEqual(entries.slice(0, 3));
  expect(await agent.json('dlq', 'list', '--reason', 'extra')).toEqual([]);
  expect(await agent.cli('dlq', 'list', '--reason', 'rejcted')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean rejected?'),
  });
  expect((await agent.json('status', '--check')).alerts).toContainEqual(expect.objectContaining({ code: 'dlq_old' }));

  await source.query("DELETE FROM t WHERE id <> '1'");
  const advice = (await agent.cli('verify')).stdout;
  expect(advice).toContain('1 row did not fit the target');
  expect(advice).not.toContain('--repair');
});

test('the stream gives statuses and events, and fails when the agent goes', async () => {
  await using agent = await Agent.start((await pair()).config);
  await agent.wait();
  const seen = [];
  const watching = (async () => {
    for await (const message of agent.client.stream(new AbortController().signal)) seen.push(message);
  })().catch((error) => error);
  await until('a status', () => seen.length > 0);
  await agent.client.pause('main');
  await until('the event', () => seen.some(({ event }) => event?.message === 'Paused.'));
  const count = seen.length;
  await until('a status with nothing new', () => seen.length > count);
  expect(seen.findLast(({ type }) => type === 'status').status.pipelines[0].state).toBe('paused');
  expect(await agent.kill('SIGINT')).toBe(0);
  expect(await watching).toMatchObject({ outcome: 'away' });
  expect(existsSync(agent.client.socketPath)).toBe(false);
});

test('a drain answers status, refuses actions, and ends at a second signal', async () => {
  const { source, target, config } = await pair();
  await using agent = await Agent.start(config);
  await agent.wait();
  using blocker = await target.session();
  await blocker.query('LOCK TABLES t WRITE');
  await source.query("INSERT INTO t VALUES (2, 'b')");
  const blocked = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = ? AND state LIKE '%metadata lock%'";
  await until('a blocked write', () => server.admin.value(blocked, [target.name]));
  agent.signal('SIGTERM');
  await until('the drain', () => agent.output.includes('second signal'));
  expect((await agent.status()).name).toBe('main');
  await expect(agent.client.pause('main')).rejects.toMatchObject({ code: 'agent_stopping' });
  expect(await agent.kill('SIGTERM')).toBe(143);
  await blocker.query('UNLOCK TABLES');
  await agent.launch();
  await agent.wait();
  expect(await differences(source, target)).toEqual([]);
});
