import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';

const servers = useServers(['--net-write-timeout=1']);
const TABLE = 'CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT seq, seq FROM seq_1_to_50';

test('a proxy that stops forwarding shows as growing lag, and is reconnected through', async () => {
  await using link = await servers.link(TABLE);
  using proxy = await FaultProxy.start(servers.source.port);
  await link.start({ source: proxy.url(link.source) });
  await link.until('a quiet source to show no lag', ({ lag_ms }) => lag_ms === 0);
  proxy.stall();
  await link.source.query('DELETE FROM t WHERE id < 9');
  await link.until('lag to grow', ({ lag_ms }) => lag_ms > 2000);
  proxy.heal();
  await until('the rows to arrive', async () => (await link.target.value('SELECT COUNT(*) FROM t')) === 42, 25_000);
  await link.expectEqual();
});

test("a target locked for longer than the source's net_write_timeout loses nothing", async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY, b TEXT)');
  await link.start();
  using blocker = await link.target.session();
  await blocker.query('LOCK TABLES t WRITE');
  for (let part = 0; part < 40; part++)
    await link.source.query(`INSERT INTO t SELECT ${part * 1000} + seq, REPEAT('x', 1000) FROM seq_1_to_1000`);
  const { queued_bytes } = await link.until('lag to pass the timeout', ({ lag_ms }) => lag_ms > 4000);
  expect(queued_bytes).toBeLessThan(16_000_000);
  await blocker.query('UNLOCK TABLES');
  await link.expectEqual();
});

test('another reader with the same server_id is named, and is not evicted again', async () => {
  await using link = await servers.link(TABLE);
  await using old = await Server.start(['--server-id=4242']);
  await link.start({ server_id: 4242 });
  await old.admin.query(
    `CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${servers.source.port}, MASTER_USER = 'root'; START SLAVE IO_THREAD`,
  );
  expect(await link.stopped()).toMatchObject({ code: 'server_id_clash', message: expect.stringContaining('4242') });
  expect((await old.admin.query('SHOW SLAVE STATUS'))[0].Slave_IO_Running).toBe('Yes');
});

test.each(['source', 'target'])('the %s is killed and comes back, and another pipeline never notices', async (side) => {
  await using doomed = await Server.start(['--sync-binlog=1', '--innodb-flush-log-at-trx-commit=1']);
  await using link = await (side === 'source'
    ? servers.link(TABLE, doomed)
    : servers.link(TABLE, servers.source, doomed));
  await using other = await servers.link(TABLE);
  link.agent = await Agent.start({ pipelines: { main: link.config(), other: other.config() } });
  await link.agent.wait();
  await using traffic = new Traffic(link.source, churn(80));
  await traffic.advance(200);
  await doomed.kill();
  await link.until('a retry', ({ state }) => state === 'retrying');
  await other.source.query('DELETE FROM t WHERE id > 5');
  expect((await link.agent.cli('wait', 'other')).code).toBe(0);
  expect(await differences(other.source, other.target)).toEqual([]);
  await doomed.launch();
  await traffic[Symbol.asyncDispose]();
  link[side] = await doomed.session(link[side].name);
  await link.source.query('UPDATE t SET v = v + 1');
  await link.expectEqual();
});

test('a pause holds changes back, outlasts a restart, and shows as lag', async () => {
  await using link = await servers.link(TABLE);
  await link.start();
  await link.agent.cli('pause', 'main');
  await link.source.query('DELETE FROM t');
  await link.until('lag while paused', ({ lag_ms }) => lag_ms > 2000);
  await link.whileStopped(async () => {});
  const restarted = await link.until('a lag to show', ({ lag_ms }) => lag_ms !== null);
  expect(restarted.state).toBe('paused');
  expect(restarted.lag_ms).toBeGreaterThan(1500);
  expect(await link.target.value('SELECT COUNT(*) FROM t')).toBe(50);
  await link.agent.cli('resume', 'main');
  await link.expectEqual();
});
