import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { Agent } from '../support/agent.ts';
import { baseTables, differences } from '../support/compare.ts';
import { AGENT_ENV, type Link, useServers } from '../support/pair.ts';
import { flavor, freePort } from '../support/server.ts';
import { newKeyFile, statusOf } from './rig.ts';

const folder = join(import.meta.dirname, '../scenarios');
const names = readdirSync(folder)
  .map((file) => file.replace('.sql', ''))
  .filter((name) => flavor === 'mysql' || !name.startsWith('mysql-'));
const WAYS = ['before', 'streaming', 'stopped'];
const servers = useServers();
const links = new Map<string, Link>();
let server: Agent;
let site: Agent;

beforeAll(async () => {
  for (const way of WAYS) for (const name of names) links.set(`${way}-${name}`, await servers.link());
  const play = async (way: string) => {
    for (const name of names) {
      using session = await links.get(`${way}-${name}`).source.session();
      await session.query(readFileSync(join(folder, `${name}.sql`), 'utf8'));
    }
  };
  const [port, key_file] = [await freePort(), newKeyFile()];
  const byName = (make) => Object.fromEntries([...links].map(([name, link]) => [name, make(link, name)]));
  const feeds = byName(({ source }) => ({ source: source.url, key_file }));
  const pipelines = byName(({ target }, name) => ({
    changes: { shipped: `http://127.0.0.1:${port}/${name}`, key_file },
    target: target.url,
    schema: 'mirror',
    lanes: 2,
    repair: { auto: false },
  }));
  await play('before');
  server = await Agent.start(stringify({ shipping: { listen: `127.0.0.1:${port}`, feeds } }), { env: AGENT_ENV });
  site = await Agent.start({ pipelines }, { env: AGENT_ENV });
  await site.wait();
  await play('streaming');
  await site.wait();
  await server.stop();
  await play('stopped');
  await server.launch();
  await site.wait();
  const sinceMs = Date.now();
  for (const name of links.keys()) await server.client.post(`/feeds/${name}/hash`, {}, undefined);
  await statusOf(site, 'hashes', (all) =>
    all.pipelines.every(({ receiving }) => receiving.hashes?.taken_ms >= sinceMs),
  );
}, 600_000);
afterAll(() => Promise.all([server, site].map((agent) => agent?.[Symbol.asyncDispose]())));

describe.each([
  ['before', 'before the snapshot'],
  ['streaming', 'while streaming'],
  ['stopped', 'while the feed is stopped'],
])('%s: played %s', (way) => {
  test.each(names)('%s arrives through a feed', async (name) => {
    const { source, target } = links.get(`${way}-${name}`);
    expect(await baseTables(target)).toEqual(await baseTables(source));
    expect(await differences(source, target)).toEqual([]);
    expect(await site.status(`${way}-${name}`)).toMatchObject({
      state: 'streaming',
      dlq: { open: 0 },
      receiving: { hashes: { verdict: 'match', others: [] } },
    });
  });
});
