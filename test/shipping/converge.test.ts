import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { numbers, useServers } from '../support/pair.ts';
import { freePort } from '../support/server.ts';
import { churn, seeded, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import { HttpProxy } from './http-proxy.ts';
import { newKeyFile, statusOf } from './rig.ts';

const servers = useServers();

const SHOP = `CREATE TABLE t (id INT PRIMARY KEY, v INT, UNIQUE (v));
  CREATE TABLE child (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE ON UPDATE CASCADE);
  INSERT INTO t SELECT n, -n FROM ${numbers(300)}; INSERT INTO child SELECT n, 1 + n % 300 FROM ${numbers(900)}`;
const DEPOT = `CREATE TABLE t (id INT PRIMARY KEY, v INT, noise VARBINARY(200));
  INSERT INTO t SELECT n, n, RANDOM_BYTES(200) FROM ${numbers(3000)}`;

test('a site starts from nothing and converges through two proxies, with bytes flipped, downloads cut and both ends killed', async () => {
  await using shop = await servers.link(SHOP);
  await using depot = await servers.link(DEPOT, servers.target, servers.source);
  const links = Object.entries({ shop, depot }).map(([name, link]) => ({ name, link, key_file: newKeyFile() }));
  const byName = (make) => Object.fromEntries(links.map((one) => [one.name, make(one)]));
  const port = await freePort();
  const feeds = byName(({ link, key_file }) => ({
    source: link.source.url,
    key_file,
    segment_age: '1s',
    hash_every: '2s',
  }));
  await using server = await Agent.start(stringify({ shipping: { listen: `127.0.0.1:${port}`, feeds } }));

  using far = await HttpProxy.start();
  using near = await HttpProxy.start({ next: far, login: 'site:p@ss' });
  const random = seeded(3);
  const harm = { flipped: 0, cut: 0, cached: 0 };
  far.drops = (header) => header === 'range' && random(3) === 0;
  far.meddle = (passing) => {
    if (passing.body.length < 100_000 && (passing.body.length === 0 || random(4) > 0)) return;
    passing.body[random(passing.body.length)] ^= 1 << random(8);
    harm.flipped++;
  };
  near.meddle = (passing) => {
    const earlier = near.seen[random(near.seen.length)];
    if (earlier && random(12) === 0) {
      Object.assign(passing, earlier);
      harm.cached++;
    } else if (passing.body.length > 0 && random(3) === 0) {
      passing.cutAt = random(passing.body.length);
      harm.cut++;
    }
  };

  await using onShop = new Traffic(shop.source, (draw) => `${churn(400)(draw)}; DO SLEEP(0.005)`, 1);
  await using onDepot = new Traffic(depot.source, (draw) => `${churn(3000)(draw)}; DO SLEEP(0.005)`, 2);
  const pipelines = byName(({ name, link, key_file }) => ({
    changes: { shipped: `http://127.0.0.1:${port}/${name}`, key_file, poll: '200ms' },
    target: link.target.url,
    schema: 'mirror',
    repair: { auto: false },
  }));
  const env = { HTTP_PROXY: near.url.replace('//', '//site:p%40ss@') };
  await using site = await Agent.start({ pipelines }, { env });
  const restart = async (agent: Agent) => {
    await agent.kill();
    await agent.launch();
  };

  await until('a part of a snapshot', () => near.seen.some(({ status }) => status === 206));
  await restart(site);
  await restart(server);
  await statusOf(site, 'both logs', (status) => status.pipelines.every(({ receiving }) => receiving.imported > 0));
  await depot.source.query('ALTER TABLE t ADD tag CHAR(36) DEFAULT (UUID())');
  for (const agent of [server, site, server, site]) {
    await Promise.all([onShop.advance(60), onDepot.advance(60)]);
    await restart(agent);
  }
  // Hashes are taken at an exact position, so they match while the sources are being written.
  const sinceMs = Date.now();
  const compared = ({ receiving: { hashes } }) => hashes?.taken_ms > sinceMs && hashes.verdict === 'match';
  await statusOf(site, 'hashes under traffic', (status) => status.pipelines.every(compared));
  await Promise.all([onShop.stop(), onDepot.stop()]);
  await site.wait();

  expect(await site.dlq()).toEqual([]);
  for (const { link } of links) expect(await differences(link.source, link.target), site.output).toEqual([]);
  expect(site.output).not.toContain('mismatch');
  expect(Math.min(...Object.values(harm))).toBeGreaterThan(0);
  expect(far.seen.some(({ status }) => status === 304)).toBe(true);
  expect(site.output + JSON.stringify(await site.client.status())).not.toMatch(/p@ss|p%40ss/);
}, 180_000);
