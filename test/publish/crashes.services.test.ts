import { describe, expect, test } from 'vitest';
import { numbers } from '../support/pair.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import { follow, type Site, seen, useSites } from './rig.ts';

const sites = useSites();
const T = 'CREATE TABLE t (id INT PRIMARY KEY, v INT)';
const PLAIN = { schemas: false, takeover_after: '2s' };

async function expectExactlyOnce(site: Site) {
  const events = await site.events();
  const { breaks, rows } = follow(events);
  expect(breaks).toEqual([]);
  expect(rows).toEqual(await site.db.query('SELECT * FROM t ORDER BY id'));
  return events;
}

describe.concurrent('a read-committed consumer gets everything once', () => {
  test('through kill -9 in the middle of a snapshot, twice, while rows change', async () => {
    const table = 'CREATE TABLE t (id INT PRIMARY KEY, v INT, pad TEXT)';
    await using site = await sites.site(
      `${table}; INSERT INTO t SELECT n, 0, REPEAT('x', 1500) FROM ${numbers(40_000)}`,
    );
    await using traffic = new Traffic(site.db, (random) => `${churn(41_000)(random)}; DO SLEEP(0.002)`);
    const agent = await site.launch({ publish: PLAIN });
    for (let kills = 0; kills < 2; kills++) {
      await until('a part of the copy', async () => (await agent.status()).publishing.messages_total > 2000);
      const { snapshot } = await agent.status();
      await agent.kill();
      expect(snapshot?.tables_done).toBe(0);
      await traffic.advance(100);
      await agent.launch();
    }
    await agent.wait();
    await traffic.stop();
    await agent.wait();
    await expectExactlyOnce(site);
  });

  test('through kill -9 and a pause in the middle of a huge transaction', async () => {
    await using site = await sites.site('CREATE TABLE t (id INT PRIMARY KEY, v INT, pad TEXT)');
    const agent = await site.start({ publish: PLAIN });
    await site.db.query(
      `INSERT INTO t SELECT n, 0, REPEAT('x', 1500) FROM ${numbers(50_000)}; UPDATE t SET v = 1 WHERE id < 9`,
    );
    const published = async () => (await agent.status()).publishing.messages_total;
    await until('a part of it', async () => (await published()) > 0);
    await agent.client.pause('main');
    const atPause = await published();
    await agent.client.resume('main');
    await until('some more', async () => (await published()) > atPause);
    const atKill = await published();
    await agent.kill();
    expect(atKill).toBeLessThan(50_000);
    await agent.launch();
    await agent.wait();
    expect(await expectExactlyOnce(site)).toHaveLength(50_008);
  });

  test('while a standby takes over from a dead leader and from a frozen one, which then publishes nothing', async () => {
    await using site = await sites.site(T);
    const role = (agent, wanted: string) =>
      seen(agent, `the ${wanted}`, ({ publishing }) => publishing.role === wanted);
    const first = await site.start({ publish: PLAIN });
    const second = await site.launch({ publish: PLAIN });
    await using traffic = new Traffic(site.db, (random) => `${churn(200)(random)}; DO SLEEP(0.002)`);
    expect((await role(second, 'standby')).publishing.leader).toContain(`process ${first.pid} `);
    await traffic.advance(200);
    await second.wait();
    expect((await second.cli('sync', 'main', 't', 'id=1')).stderr).toContain(`process ${first.pid} `);

    await first.kill();
    await role(second, 'leader');
    await second.wait();
    await first.launch();
    await role(first, 'standby');

    second.signal('SIGSTOP');
    await role(first, 'leader');
    await first.wait();
    second.signal('SIGCONT');
    const woken = await role(second, 'standby');
    // Well past its patience, it still leaves a live leader alone.
    const sinceMs = Date.now();
    while (Date.now() - sinceMs < 3000) await traffic.advance(20);
    expect((await second.status()).publishing).toMatchObject({
      role: 'standby',
      messages_total: woken.publishing.messages_total,
    });

    await first.client.pause('main');
    await first.stop();
    await seen(
      second,
      'the pause to be taken over',
      ({ state, publishing }) => state === 'paused' && publishing.role === 'leader',
    );
    await traffic.stop();
    await second.client.resume('main');
    await second.wait();
    const events = await expectExactlyOnce(site);
    expect(events.filter(({ op }) => op === 'r')).toEqual([]);
  });
});
