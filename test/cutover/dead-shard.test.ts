import { expect, test } from 'vitest';
import { moveTables } from '../../agent/control/api/cutover.ts';
import { syncRows } from '../../agent/control/api/force-sync.ts';
import { Agent } from '../support/agent.ts';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { binlogFromNow } from './target-log.ts';

const servers = useServers();

test('a dead shard holds up neither a sync nor a step back, and honours both when it returns', async () => {
  await using frail = await Server.start();
  const [source, healthy] = [await servers.source.database(), await servers.target.database()];
  await source.query(`CREATE TABLE t (id INT PRIMARY KEY, seller INT, v VARCHAR(20));
    CREATE TABLE u (id INT PRIMARY KEY, seller INT, v VARCHAR(20)); INSERT INTO t VALUES (1, 1, 'start')`);
  await using agent = await Agent.start({
    source: source.url,
    target: { shards: [healthy.url, (await frail.database('shard')).url] },
    tables: { '*': { shard_by: 'seller' } },
    repair: { auto: false },
  });
  await agent.wait();
  const sync = (id: number, timeout_ms: number) =>
    syncRows(agent.client, 'main', { table: 't', key: { id }, timeout_ms });
  await frail.kill('SIGTERM');
  await source.query(`UPDATE t SET v = 'state-A'; INSERT INTO t VALUES (2, 1, 'waits'); INSERT INTO u VALUES (1, 1, 'queued');
    CREATE TABLE other (id INT PRIMARY KEY, seller INT); UPDATE t SET seller = 0, v = 'state-B' WHERE id = 1`);

  expect(await sync(1, 60_000)).toMatchObject({ synced: true, silent_shards: [1] });
  expect(await healthy.rows('SELECT v FROM t')).toEqual([['state-B']]);
  // The dead shard owns one row, and may hold the other.
  const late = { code: 'sync_timed_out', message: expect.stringContaining('Shard 1 has not answered') };
  for (const id of [2, 3]) await expect(sync(id, 500)).rejects.toMatchObject(late);
  const { warnings } = await moveTables(agent.client, 'main', { stage: 'verify', table: 'u' });
  expect(warnings).toContainEqual(expect.stringContaining('Shard 1 has the stage saved'));

  const written = binlogFromNow(frail);
  await frail.launch();
  await agent.wait();
  expect(await frail.admin.rows('SELECT v FROM shard.t')).toEqual([['waits']]);
  expect(written()).not.toMatch(/state-A|queued/);

  // A shard that hangs gives no error, so only its breaker can end the wait.
  frail.signal('SIGSTOP');
  const verified = await agent.json('verify', 'main', '--table', 't');
  expect(verified).toMatchObject({ equal: false, pipelines: [{ problems: [{ code: 'breaker_open' }] }] });
});
