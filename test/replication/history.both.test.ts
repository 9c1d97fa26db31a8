import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Fleet } from '../routing/fleet.ts';
import type { Database } from '../support/database.ts';
import { type Link, numbers, useServers } from '../support/pair.ts';
import { FaultProxy } from '../support/proxy.ts';
import { diskSnapshot, purgeOldLogs, restart } from '../support/restore.ts';
import { flavor, Server } from '../support/server.ts';

const servers = useServers(['--server-id=77']);
const EMPTY = 'CREATE TABLE t (id INT PRIMARY KEY, v INT)';
const TABLE = `${EMPTY}; INSERT INTO t SELECT n, n FROM ${numbers(20)}`;
const RESET = flavor === 'mysql' ? 'RESET BINARY LOGS AND GTIDS' : 'RESET MASTER';

/** One transaction for each row, and each as long as the others. */
async function insert(db: Database, first: number, count: number) {
  for (let id = first; id < first + count; id++) await db.query('INSERT INTO t VALUES (?, 0)', [id]);
}

const held = (link: Link) => link.target.rows('SELECT * FROM t ORDER BY id');

async function reconnect(link: Link) {
  link.source = await link.source.session();
}

async function expectStop(link: Link, code: unknown, rows: unknown) {
  expect(await link.stopped()).toMatchObject({ code, next: expect.stringContaining('`tandem resync main`') });
  expect(await held(link)).toEqual(rows);
}

async function expectMendedByResync(link: Link) {
  expect((await link.agent.cli('resync', 'main')).code).toBe(0);
  await link.expectEqual();
  await link.whileStopped(() => insert(link.source, 900, 1));
  await link.expectEqual();
}

/** A pipeline that has copied five rows which the source's disk snapshot lacks. */
async function pastSnapshot(source = servers.source) {
  const link = await servers.link(TABLE, source);
  const putBack = await diskSnapshot(source);
  await reconnect(link);
  await link.start();
  await insert(link.source, 100, 5);
  await link.expectEqual();
  const restore = () => putBack().then(() => reconnect(link));
  return { link, restore, rows: await held(link), [Symbol.asyncDispose]: () => link[Symbol.asyncDispose]() };
}

describe('a source that is restored from a disk snapshot', () => {
  test('stays stopped after the log that showed it is gone, through restarts and a resume', async () => {
    await using scene = await pastSnapshot();
    const { link, rows } = scene;
    await scene.restore();
    await expectStop(link, 'source_behind', rows);

    // Only the saved stop now tells this source from one that was idle and restarted once.
    await link.agent.kill();
    await insert(link.source, 200, 5);
    await servers.source.kill('SIGTERM');
    await link.agent.launch();
    expect((await link.agent.status()).problem.code).toBe('source_behind');
    await expectStop(link, 'source_behind', rows);
    await servers.source.launch();
    await reconnect(link);
    await purgeOldLogs(servers.source);
    await insert(link.source, 300, 3);
    await link.agent.cli('resume', 'main');
    await expectStop(link, 'source_behind', rows);
    await link.whileStopped(async () => {});
    await expectStop(link, 'source_behind', rows);
    expect((await link.agent.cli('status', '--check')).code).toBe(1);
    await expectMendedByResync(link);
  });

  test('is noticed by an agent that was stopped throughout, though the log was purged at the same GTID', async () => {
    await using scene = await pastSnapshot();
    const { link } = scene;
    await link.whileStopped(async () => {
      await scene.restore();
      await insert(link.source, 200, 5);
      await link.source.query('FLUSH BINARY LOGS');
      await purgeOldLogs(servers.source);
      await insert(link.source, 300, 3);
    });
    await expectStop(link, 'log_unproven', scene.rows);
    await expectMendedByResync(link);
  });

  test.each(flavor === 'mysql' ? ['GTIDs', 'offsets'] : ['GTIDs'])(
    'is noticed once its log has grown past the checkpoint again, with %s',
    async (kind) => {
      await using own = kind === 'offsets' ? await Server.start(['--gtid-mode=OFF']) : null;
      await using scene = await pastSnapshot(own ?? servers.source);
      const { link } = scene;
      await link.whileStopped(() => scene.restore().then(() => insert(link.source, 200, 9)));
      await expectStop(link, 'log_reset', scene.rows);
    },
  );
});

test('an idle source may purge its log and may restart, with the agent running or not', async () => {
  await using link = await servers.link(TABLE);
  await link.start();
  const expire = () => link.source.query('FLUSH BINARY LOGS').then(() => purgeOldLogs(servers.source));
  const reboot = () => restart(servers.source).then(() => reconnect(link));

  await link.whileStopped(() => expire().then(expire));
  await link.agent.wait();
  await reboot();
  await link.agent.wait();
  await expire();
  await link.agent.wait();
  await link.whileStopped(() => reboot().then(() => insert(link.source, 100, 1)));
  await link.expectEqual();
  expect(link.agent.output).not.toContain('history_assumed');

  await link.whileStopped(async () => {
    await reboot();
    await purgeOldLogs(servers.source);
    await insert(link.source, 101, 1);
  });
  await link.expectEqual();
  expect(link.agent.output).toContain('history_assumed');
});

test('a log that is reset under a paused pipeline lets no row be read through its open connections', async () => {
  await using link = await servers.link(TABLE);
  await link.start({ force_sync: true });
  await link.agent.cli('pause', 'main');
  expect((await link.agent.cli('sync', 'main', 't', 'id=1')).code).toBe(0);
  const rows = await held(link);
  await link.source.query(`${RESET}; DELETE FROM t`);
  expect((await link.agent.cli('sync', 'main', 't', 'id=1')).code).not.toBe(0);
  await expectStop(link, expect.stringMatching(/source_behind|log_reset/), rows);
});

describe('an empty server with the same ids and a longer log', () => {
  let twin: Server;

  beforeAll(async () => {
    twin = await Server.start(['--server-id=77']);
    const uuidFile = ({ folder }: Server) => join(folder, 'data', 'auto.cnf');
    if (flavor === 'mysql') await restart(twin, () => copyFileSync(uuidFile(servers.source), uuidFile(twin)));
  });
  afterAll(() => twin.stop());

  /** Both logs begin together, so their files have one name and, but for bad luck, one time. */
  async function twinOf(db: Database) {
    await Promise.all([db.server, twin].map(({ admin }) => admin.query(RESET)));
    using empty = await twin.database(db.name);
    await empty.query(EMPTY);
    await insert(empty, 1000, 30);
    await empty.query('DELETE FROM t');
  }

  async function behindProxy() {
    const link = await servers.link(TABLE);
    await twinOf(link.source);
    const proxy = await FaultProxy.start(servers.source.port);
    await link.start({ source: proxy.url(link.source), force_sync: true });
    await insert(link.source, 100, 2);
    await link.expectEqual();
    const pointAt = (server: Server) => {
      proxy.upstreamPort = server.port;
    };
    const close = () => link[Symbol.asyncDispose]().then(() => proxy[Symbol.dispose]());
    return { link, proxy, pointAt, rows: await held(link), [Symbol.asyncDispose]: close };
  }

  test('loses no row to a prune that is due or to an offline repair, and the right address mends the stop', async () => {
    await using scene = await behindProxy();
    const { link, rows } = scene;
    await link.agent.cli('pause', 'main');
    expect((await link.agent.cli('resync', 'main', '--table', 't')).code).toBe(0);
    await link.agent.stop();
    scene.pointAt(twin);
    const repair = await link.agent.cli('verify', 'main', '--repair');
    expect(repair.code).not.toBe(0);
    expect(repair.stdout + repair.stderr).toContain('`tandem resync main`');
    await link.agent.launch();
    await link.agent.cli('resume', 'main');
    await expectStop(link, 'log_reset', rows);

    await insert(link.source, 200, 1);
    scene.pointAt(servers.source);
    await link.agent.cli('resume', 'main');
    await link.expectEqual();
  });

  test('is not read through a new connection while the stream still follows the right server', async () => {
    await using scene = await behindProxy();
    const { link, rows } = scene;
    scene.pointAt(twin);
    const pooled = await servers.source.admin.rows(
      "SELECT ID FROM information_schema.PROCESSLIST WHERE DB = ? AND COMMAND NOT LIKE 'Binlog%' AND ID <> ?",
      [link.source.name, link.source.connection.threadId],
    );
    for (const [id] of pooled) await servers.source.admin.query(`KILL ${id}`).catch(() => {});
    expect((await link.agent.cli('sync', 'main', 't', 'id=1')).code).not.toBe(0);
    await expectStop(link, 'log_reset', rows);

    link.agent.rewrite(link.config());
    await link.whileStopped(() => insert(link.source, 200, 1));
    await link.expectEqual();
  });

  test('stops every shard when it stands in for one of two merged sources', async () => {
    await using fleet = await Fleet.on([servers.target, servers.source], [servers.target, servers.target], EMPTY);
    const [east, west] = fleet.sources;
    await insert(east, 1, 4);
    await insert(west, 11, 4);
    await twinOf(west);
    await insert(west, 15, 1);
    using proxy = await FaultProxy.start(servers.source.port);
    await fleet.start({ source: [east.url, proxy.url(west)], tables: { t: { shard_by: 'id' } } });
    const rows = await fleet.onShards('SELECT id FROM t ORDER BY id');
    await fleet.agent.cli('pause', 'main');
    await fleet.agent.cli('resync', 'main', '--table', 't');
    proxy.upstreamPort = twin.port;
    proxy.cut();
    await fleet.agent.cli('resume', 'main');
    const { shards } = await fleet.until('both shards to stop', ({ shards }) =>
      shards.every(({ state }) => state === 'stopped'),
    );
    expect(shards.map(({ problem }) => problem.code)).toEqual(['log_reset', 'log_reset']);
    expect(await fleet.onShards('SELECT id FROM t ORDER BY id')).toEqual(rows);

    await insert(west, 16, 2);
    proxy.upstreamPort = servers.source.port;
    await fleet.agent.cli('resume', 'main');
    await fleet.expectPlaced({ t: 'SELECT *, id AS place FROM t' });
  });
});
