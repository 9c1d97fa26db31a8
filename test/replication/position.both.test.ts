import { expect, test } from 'vitest';
import { numbers, useServers } from '../support/pair.ts';
import { FaultProxy } from '../support/proxy.ts';
import { flavor, Server } from '../support/server.ts';
import { until } from '../support/until.ts';

const servers = useServers();
const TABLE = `CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, n FROM ${numbers(20)}`;

async function purgeOldLogs(server: Server) {
  const newest = (await server.admin.rows('SHOW BINARY LOGS')).at(-1)[0];
  await until('the logs to be purged', async () => {
    await server.admin.query('PURGE BINARY LOGS TO ?', [newest]);
    return (await server.admin.rows('SHOW BINARY LOGS'))[0][0] === newest;
  });
}

async function startReplica(primary: Server, args: string[] = []) {
  const replica = await Server.start(['--log-slave-updates', ...args]);
  const address = `HOST = '127.0.0.1', @PORT = ${primary.port}, @USER = 'root'`;
  const gtids = args.length === 0 ? ', SOURCE_AUTO_POSITION = 1' : '';
  await replica.admin.query(
    flavor === 'mysql'
      ? `CHANGE REPLICATION SOURCE TO SOURCE_${address.replaceAll('@', 'SOURCE_')}, GET_SOURCE_PUBLIC_KEY = 1${gtids}; START REPLICA`
      : `CHANGE MASTER TO MASTER_${address.replaceAll('@', 'MASTER_')}, MASTER_USE_GTID = slave_pos; START SLAVE`,
  );
  return replica;
}

test('a connection cut halfway through 50,000 rows loses none', async () => {
  await using link = await servers.link(TABLE);
  using proxy = await FaultProxy.start(servers.source.port);
  await link.start({ source: proxy.url(link.source), verify: { enabled: false } });
  const cut = proxy.after(220_000, () => proxy.cut());
  await link.source.query(`INSERT INTO t SELECT 100 + n, n FROM ${numbers(50_000)}`);
  await cut;
  await link.expectEqual();
});

test.each(flavor === 'mysql' ? ['GTIDs', 'offsets'] : ['GTIDs'])(
  'a replica is promoted behind the same address, with %s',
  async (kind) => {
    const args = kind === 'offsets' ? ['--gtid-mode=OFF'] : [];
    await using primary = await Server.start(args);
    await using replica = await startReplica(primary, args);
    await using link = await servers.link(TABLE, primary);
    using proxy = await FaultProxy.start(primary.port);
    await link.start({ source: proxy.url(link.source) });
    proxy.stall();
    await link.source.query('DELETE FROM t WHERE id < 5');
    await until(
      'the replica to catch up',
      async () => (await replica.admin.value(`SELECT COUNT(*) FROM ${link.source.name}.t`)) === 16,
    );
    await primary.kill();
    link.source = await replica.session(link.source.name);
    await link.source.query('STOP REPLICA; UPDATE t SET v = 0 WHERE id = 9');
    proxy.upstreamPort = replica.port;
    proxy.heal();
    proxy.cut();
    if (kind === 'offsets') {
      expect((await link.stopped()).next).toContain('tandem resync');
      await link.agent.cli('resync', 'main');
    }
    await link.expectEqual();
  },
);

test('the checkpoint moves while only other tables are written, so a purge does no harm', async () => {
  await using link = await servers.link(`${TABLE}; CREATE TABLE other (id INT PRIMARY KEY)`);
  await link.start({ tables: ['t'] });
  const { position } = await link.agent.status();
  await link.source.query('INSERT INTO other VALUES (1); FLUSH BINARY LOGS');
  await link.until('the checkpoint to move', (status) => status.position !== position);
  await link.agent.wait();
  await link.agent.kill();
  await purgeOldLogs(servers.source);
  await link.agent.launch();
  await link.source.query('DELETE FROM t WHERE id = 1');
  await link.expectEqual({ tables: ['t'] });
});

test.each(['manual', 'mirror'])(
  'a purged gap is named, and a resync removes the row that was deleted in it (%s)',
  async (schema) => {
    await using link = await servers.link(TABLE);
    await link.start({ schema });
    await link.whileStopped(async () => {
      await link.source.query('DELETE FROM t WHERE id = 1; UPDATE t SET v = 0; FLUSH BINARY LOGS');
      if (schema === 'mirror') await link.source.query('ALTER TABLE t ADD n INT DEFAULT 4; FLUSH BINARY LOGS');
      await purgeOldLogs(servers.source);
    });
    expect(await link.stopped()).toMatchObject({
      message: expect.stringContaining('purged'),
      next: expect.stringContaining('tandem resync'),
    });
    expect(await link.target.value('SELECT COUNT(*) FROM t')).toBe(20);
    expect((await link.agent.cli('resync', 'main', '--table', 't')).code).not.toBe(0);
    expect((await link.agent.cli('resync', 'main')).code).toBe(0);
    await link.expectEqual();
  },
);
