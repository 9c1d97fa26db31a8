import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { until } from '../support/until.ts';
import { errorsOfCheck, heldIn, pipeline, refused, reload, respelt, started, stopOf, table } from './rig.ts';

const servers = useServers();
const LIVE = { stage: 'live' };

async function database(side: 'source' | 'target', sql = '') {
  const made = await servers[side].database();
  if (sql) await made.query(sql);
  return made;
}

test('a second writer is refused whatever its name, agent and address, until the first is forgotten', async () => {
  using a = await database('source', `${table('t')}; INSERT INTO t VALUES (1, 1)`);
  using b = await database('source', `${table('other')}; INSERT INTO other VALUES (1, 2)`);
  using target = await database('target');
  await using first = await started({ first: pipeline(a, target, LIVE) });
  const rival = pipeline(b, target, { ...LIVE, target: respelt(target), tables: { other: { rename: 't' } } });
  await using second = await refused({ pipelines: { second: rival } }, 'target_shared');
  expect(second.refusal).toContain('`tandem forget first`');
  expect(await second.cli('forget', 'first', '--yes')).toMatchObject({ stderr: expect.stringContaining('is running') });
  await using namesake = await Agent.prepare({ pipelines: { first: rival } });
  expect(await errorsOfCheck(namesake)).toEqual(['target_shared']);
  expect(await differences(a, target)).toEqual([]);

  // The first agent is only frozen, and its lease runs out.
  first.signal('SIGSTOP');
  await target.query("UPDATE _tandem_lease SET expires_at = '2000-01-01'");
  expect(await second.json('forget', 'first', '--yes')).toMatchObject({ claims: 1 });
  await second.launch();
  await second.wait();
  await a.query('UPDATE t SET v = 9');
  first.signal('SIGCONT');
  await stopOf(first);
  expect(await target.rows('SELECT * FROM t')).toEqual(await b.rows('SELECT * FROM other'));
});

test('of agents that start at once, one gets all the tables', async () => {
  using a = await database('source', `${table('t')}; ${table('u')}`);
  using target = await database('target');
  await using stack = new AsyncDisposableStack();
  const agents = await Promise.all(
    ['x', 'y', 'z'].map((name) => Agent.prepare({ pipelines: { [name]: pipeline(a, target, LIVE) } })),
  );
  for (const agent of agents) stack.use(agent);
  await Promise.allSettled(agents.map((agent) => agent.launch()));
  await until('two to exit', () => agents.filter(({ running }) => running).length <= 1);
  const winner = agents.find(({ running }) => running);
  await winner.wait();
  expect(await heldIn(winner)).toEqual([]);
  for (const agent of agents) if (agent !== winner) expect(agent.output).toContain('target_shared');
});

test('a table that appears later is held, and passes on when its owner steps back, drops it or leaves it out', async () => {
  using a = await database('source', ['dropped', 'left', 'stepped', 'own'].map((name) => table(`t_${name}`)).join(';'));
  using b = await database('source', table('b'));
  using target = await database('target');
  await using first = await started({ first: pipeline(a, target) });
  await using second = await started({ second: pipeline(b, target, LIVE) });
  const shared = ['t_dropped', 't_left', 't_stepped'];
  for (const name of shared) await b.query(`${table(name)}; INSERT INTO ${name} VALUES (1, 2)`);
  await second.wait();
  expect(await heldIn(second)).toEqual(shared.map((name) => `${name} target_shared`));
  expect(await target.value('SELECT COUNT(*) FROM t_left')).toBe(0);

  await a.query('DROP TABLE t_dropped');
  expect((await first.cli('stage', 'first', 'verify', '--table', 't_stepped')).code).toBe(0);
  await reload(first, { first: pipeline(a, target, { tables: ['t_dropped', 't_stepped', 't_own'] }) });
  await until('the tables to pass on', async () => {
    await Promise.all([first.wait(), second.wait()]);
    return (await heldIn(second)).length === 0;
  });
  await second.wait();
  for (const name of shared) expect(await target.rows(`SELECT * FROM ${name}`)).toEqual([[1, 2]]);

  await first.cli('stage', 'first', 'live', '--table', 't_stepped', '--force');
  expect(await heldIn(first)).toEqual(['t_stepped target_shared']);
});

test('two shards that are one database are refused, and so are two that trade places', async () => {
  using source = await database('source', `${table('t')}; INSERT INTO t VALUES (1, 1), (2, 2)`);
  using even = await database('target');
  using odd = await database('target');
  const over = (...shards: string[]) => ({
    main: pipeline(source, even, { target: { shards }, tables: { t: { shard_by: 'id' } } }),
  });
  const expectPlaced = async () => {
    await agent.wait();
    for (const [at, shard] of [even, odd].entries())
      expect(await shard.rows('SELECT * FROM t')).toEqual(await source.rows(`SELECT * FROM t WHERE id % 2 = ${at}`));
  };
  const problems = async () => (await agent.status()).shards.map(({ problem }) => problem?.code);
  await using agent = await Agent.start({ pipelines: over(even.url, respelt(even)) });
  expect(await errorsOfCheck(agent)).toContain('same_database');
  await expect.poll(problems, { timeout: 30_000 }).toEqual([undefined, 'same_database']);
  await reload(agent, over(even.url, odd.url));
  await expectPlaced();

  await reload(agent, over(odd.url, even.url));
  await expect.poll(problems, { timeout: 30_000 }).toEqual(['shard_moved', 'shard_moved']);
  expect(await errorsOfCheck(agent)).toEqual(['shard_moved', 'shard_moved']);
  await source.query('INSERT INTO t VALUES (3, 3), (4, 4)');
  await reload(agent, over(even.url, odd.url));
  await expectPlaced();
});

test('a loop is refused through renames and over several hops, while chains and opposite pipelines work', async () => {
  using a = await database('source', `${table('t')}; INSERT INTO t VALUES (1, 1)`);
  using b = await database('target', `${table('back')}; INSERT INTO back VALUES (7, 7)`);
  using c = await database('source');
  await using agent = await started({
    ab: pipeline(a, b, { tables: { t: { rename: 'u' } } }),
    ba: pipeline(b, a, { tables: ['back'] }),
    bc: pipeline(b, c, { tables: ['u'] }),
  });
  await a.query('UPDATE t SET v = 2');
  await until('the row to pass along the chain', async () => (await c.value('SELECT v FROM u')) === 2);
  expect(await a.rows('SELECT * FROM back')).toEqual([[7, 7]]);
  await agent.wait();

  // Without its agent, the claim of `ab` still says where the rows come from.
  await agent.stop();
  const home = { ...LIVE, target: respelt(a), tables: { u: { rename: 't' } } };
  await using _ring = await refused(pipeline(c, a, home), 'replication_loop');
  await using reverse = await refused(pipeline(b, a, home), 'replication_loop');
  expect(reverse.refusal).toContain('`tandem forget ab`');
  await reverse.json('forget', 'ab', '--yes');
  await b.query('UPDATE u SET v = 3');
  await reverse.launch();
  await reverse.wait();
  expect(await a.rows('SELECT * FROM t')).toEqual([[1, 3]]);
});

test.each([2, 3, 4])('a ring of %i that starts at once is broken before rows go round', async (size) => {
  using stack = new DisposableStack();
  const ring = [];
  for (let at = 0; at < size; at++)
    ring.push(stack.use(await database(at % 2 ? 'target' : 'source', `${table('t')}; INSERT INTO t VALUES (1, 0)`)));
  const names = ring.map((_, at) => `p${at}`);
  // This one keeps the agent up if all the others are refused.
  using idle = await database('source');
  const pipelines = Object.fromEntries(
    ring.map((from, at) => [names[at], pipeline(from, ring[(at + 1) % size], LIVE)]),
  );
  await using agent = await Agent.start({ pipelines: { ...pipelines, idle: pipeline(idle, ring[1]) } });
  const broken = await until('every pipeline to be running or refused', async () => {
    const all = (await agent.client.status()).pipelines.slice(0, size);
    const problems = all.map(({ problem, tables }) => (problem ?? tables[0]?.problem)?.code);
    const isDecided = all.every(({ tables }, at) => problems[at] || tables[0]?.state === 'streaming');
    return isDecided && problems;
  });
  // A pipeline that was refused does not write its target, so the application may. If none was, it may write any.
  const head = ring[(broken.indexOf('replication_loop') + 1) % size];
  for (let count = 0; count < 300; count++) await head.query('UPDATE t SET v = v + 1');
  await until('the loop to be found', async () =>
    JSON.stringify(await agent.client.status()).includes('replication_loop'),
  );
  expect(await head.value('SELECT v FROM t')).toBe(300);
});

test('a ring that is closed while one of its agents is frozen is held, and flows once a pipeline is forgotten', async () => {
  const sql = `${table('t')}; INSERT INTO t VALUES (1, 0)`;
  using a = await database('source', sql);
  using b = await database('target', sql);
  using c = await database('source', sql);
  await using frozen = await started({ ab: pipeline(a, b, LIVE) });
  frozen.signal('SIGSTOP');
  const bc = pipeline(b, c, LIVE);
  const ca = pipeline(c, a, LIVE);
  await using others = await started({ ca });
  await reload(others, { ca, bc });
  await others.wait();
  for (let count = 0; count < 20; count++) await a.query('UPDATE t SET v = v + 1');
  frozen.signal('SIGCONT');
  for (let count = 0; count < 280; count++) await a.query('UPDATE t SET v = v + 1');
  await until('the loop to be found', async () => (await heldIn(others, 'ca')).includes('t replication_loop'));
  await reload(others, { bc });
  await others.client.forget('ca', {});
  await until('the chain to flow', async () => (await c.value('SELECT v FROM t')) === 300);
  expect(await a.value('SELECT v FROM t')).toBe(300);
});

test('a renamed pipeline takes over its own tables, and stage verify records nothing', async () => {
  using source = await database('source', `${table('t')}; INSERT INTO t VALUES (1, 1)`);
  using target = await database('target', table('t'));
  await using agent = await started({ old: pipeline(source, target, { stage: 'verify' }) });
  expect(await target.rows('SHOW TABLES')).toEqual([['t']]);
  await reload(agent, { old: pipeline(source, target, LIVE) });
  await agent.wait();
  await reload(agent, { renamed: pipeline(source, target, LIVE) });
  await source.query('INSERT INTO t VALUES (2, 2)');
  await agent.wait();
  expect(await differences(source, target)).toEqual([]);
  expect(await agent.json('forget', 'old', '--yes')).toMatchObject({ claims: 0 });
  await using _rival = await refused(pipeline(source, target, LIVE), 'target_shared');
});
