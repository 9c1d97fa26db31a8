import { readdirSync, readFileSync } from 'node:fs';
import { test } from 'vitest';
import { differences } from '../support/compare.ts';
import { Link } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';

const DURABLE = ['--sync-binlog=1', '--innodb-flush-log-at-trx-commit=1'];
const breakerOf = (status, side: string) => status.breakers.find((breaker) => breaker.side === side);

function usage(pid: number) {
  const residentKb = Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
  return { descriptors: readdirSync(`/proc/${pid}/fd`).length, residentKb };
}

const OUTAGES = {
  killed: { begin: (server: Server) => server.kill(), end: (server: Server) => server.launch() },
  hanging: { begin: (server: Server) => server.signal('SIGSTOP'), end: (server: Server) => server.signal('SIGCONT') },
};

test.concurrent.for([
  ['target', 'killed'],
  ['target', 'hanging'],
  ['source', 'killed'],
  ['source', 'hanging'],
])('with the %s %s, its breaker opens, and afterwards all is applied and checked', async ([side, how], { expect }) => {
  await using source = await Server.start(DURABLE);
  await using target = await Server.start(DURABLE);
  await using link = new Link(await source.database(), await target.database());
  await link.source.query('CREATE TABLE t (id INT PRIMARY KEY, v INT)');
  await link.start({ verify: { delay: '3s' } });
  const insert = (first: number) => link.source.query(`INSERT INTO t SELECT ${first} + seq, 0 FROM seq_1_to_100`);
  await link.until('a quiet source to show no lag', ({ lag_ms }) => lag_ms === 0);
  await insert(0);
  await link.agent.wait();
  await link.target.query('UPDATE t SET v = 9 WHERE id = 7');
  await until('both readers to have the rows', async () => {
    const threads = await source.admin.query('SHOW PROCESSLIST');
    return threads.filter(({ State }) => /has sent all binlog/.test(State)).length === 2;
  });
  const before = usage(link.agent.pid);

  const server = { source, target }[side];
  await OUTAGES[how].begin(server);
  if (side === 'target') await insert(100);
  const changes = side === 'target' ? 200 : 100;
  const during = await link.until('the checks to be put off', ({ checks }) => checks.unverified === changes);
  expect(breakerOf(during, side).state).not.toBe('closed');
  expect(breakerOf(during, side === 'source' ? 'target' : 'source').state).toBe('closed');
  const error = expect.stringContaining(String(changes));
  expect(await link.agent.dlq()).toMatchObject([{ table: 't', reason: 'unverified', error }]);
  await link.until('lag to grow', ({ lag_ms }) => lag_ms > during.lag_ms + 2000);
  const check = await link.agent.cli('status', '--check');
  expect(check).toMatchObject({ code: 1, stdout: expect.stringContaining(`breaker of the ${side} is open`) });
  const now = usage(link.agent.pid);
  expect(now.descriptors).toBeLessThanOrEqual(before.descriptors + 8);
  expect(now.residentKb).toBeLessThan(before.residentKb + 50_000);

  await OUTAGES[how].end(server);
  link[side] = await server.session(link[side].name);
  await link.agent.wait();
  const after = await link.until(
    'the checks to be made up',
    ({ checks }) => checks.unverified === 0 && checks.matched >= changes - 1,
  );
  expect(after.breakers.map(({ state }) => state)).toEqual(['closed', 'closed']);
  expect(await link.agent.dlq()).toMatchObject([{ key: { id: '7' }, reason: 'different' }]);
  await link.target.query('UPDATE t SET v = 0 WHERE id = 7');
  expect(await differences(link.source, link.target)).toEqual([]);
});

test.concurrent.for(['source', 'target'])('a drill cuts off the %s, and says so', async (side, { expect }) => {
  await using server = await Server.start();
  await using link = new Link(await server.database(), await server.database());
  await link.source.query('CREATE TABLE t (id INT PRIMARY KEY)');
  await link.start({ verify: { delay: '0' } });
  expect((await link.agent.cli('drill', 'main', side, '--for', '2h')).code).toBe(2);
  expect((await link.agent.cli('drill', 'main', side, '--for', '10m')).code).toBe(0);
  await link.source.query('INSERT INTO t VALUES (1), (2)');
  const during = await link.until('the breaker and the retries to name the drill', (status) => {
    const { state, last_error } = breakerOf(status, side);
    return state !== 'closed' && /drill/.test(last_error) && /drill/.test(status.problem?.message);
  });
  expect(during).toMatchObject({ state: 'retrying', drills: [{ side }] });
  expect(await link.target.rows('SELECT * FROM t')).toEqual([]);

  // One is ended, and the other is left to run out.
  await link.agent.cli('drill', 'main', side, ...(side === 'source' ? ['--end'] : ['--for', '100ms']));
  const after = await link.until('the checks', ({ checks }) => checks.matched >= 2 && checks.unverified === 0);
  expect(after.drills).toEqual([]);
  await link.expectEqual();
  const events = await link.agent.client.events(0);
  expect(events.filter(({ user, message }) => user && /drill/.test(message))).toHaveLength(2);
});
