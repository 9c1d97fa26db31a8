import { afterAll, beforeAll, expect, test } from 'vitest';
import { differences } from '../support/compare.ts';
import { freePort } from '../support/server.ts';
import { Fixture, statusWhen } from './fixture.ts';

let fixture: Fixture;
beforeAll(async () => {
  fixture = await Fixture.start('shipping', 'mariadb');
});
afterAll(() => fixture?.stop());

const siteConfig = (target: { url: string }, port: string, changes: object) => ({
  changes: { shipped: `http://127.0.0.1:${port}/shop`, key_file: 'ship.key', poll: '50ms', ...changes },
  target: target.url,
  schema: 'mirror',
});

test('a folder of released segments is imported with no server, and its hashes match', async () => {
  using shipped = await fixture.restoreTarget('shipped');
  using target = await fixture.target.database('south');
  await using site = await fixture.agent('downloader', { hasState: false });
  site.rewrite(siteConfig(target, `${await freePort()}`, { mode: 'import', folder: 'segments' }));
  await site.launch();
  await site.wait();
  expect(await differences(shipped, target), site.output).toEqual([]);
  expect(await target.value('SELECT COUNT(*) FROM names')).toBe(6);
  const { receiving } = await site.status();
  expect(receiving.imported).toBe(fixture.json('answers/feed.json').log.last);
  expect(receiving.hashes).toMatchObject({ verdict: 'match', matched: 4 });
});

test('a released server and site carry on with no new snapshot, and a parked row is replayed', async () => {
  const env = { FEED_PORT: `${await freePort()}` };
  using source = await fixture.source.session('shop');
  using target = await fixture.restoreTarget('north');
  await using server = await fixture.agent('server', { env });
  await using site = await fixture.agent('site', { env });

  // With the server down, it can import only the segments that the release downloaded.
  await site.launch();
  await statusWhen(site, 'the pause', ({ state }) => state === 'paused');
  await site.client.resume('main');
  await expect.poll(() => target.value('SELECT COUNT(*) FROM kinds'), { timeout: 60_000 }).toBe(3);

  await server.launch();
  await source.query("INSERT INTO notes VALUES (3, 'today'); DELETE FROM customers WHERE id = 3");
  await site.wait();
  expect(await site.dlq()).toMatchObject([{ table: 'customers', key: { id: '20' }, reason: 'rejected' }]);
  await target.query('ALTER TABLE customers MODIFY name VARCHAR(40)');
  expect(await site.json('dlq', 'replay', '--all')).toMatchObject([{ outcome: 'inserted' }]);
  expect(await differences(source, target), server.output + site.output).toEqual([]);

  const released = fixture.json('answers/feed.json');
  const [feed] = (await server.client.status()).shipping.feeds;
  expect(feed).toMatchObject({
    snapshot: released.snapshot,
    key_ids: released.key_ids,
    log: { first: released.log.first },
  });
  expect(feed.sites.map(({ name }) => name)).toContain('north');
});

test("a new site gets a released server's stored snapshot and log", async () => {
  const env = { FEED_PORT: `${await freePort()}` };
  using source = await fixture.source.session('shop');
  using target = await fixture.target.database('west');
  await using server = await fixture.agent('server', { env });
  await using site = await fixture.agent('site', { hasState: false });
  site.rewrite(siteConfig(target, env.FEED_PORT, { site: 'west' }));
  await server.launch();
  await site.launch();
  await site.wait();
  expect(await differences(source, target), server.output + site.output).toEqual([]);
  const [feed] = (await server.client.status()).shipping.feeds;
  expect(feed.snapshot).toEqual(fixture.json('answers/feed.json').snapshot);
});
