import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { baseTables, differences } from '../support/compare.ts';
import { AGENT_ENV, type Link, useServers } from '../support/pair.ts';
import { flavor } from '../support/server.ts';

const folder = join(import.meta.dirname, '../scenarios');
const names = readdirSync(folder)
  .map((file) => file.replace('.sql', ''))
  .filter((name) => flavor === 'mysql' || !name.startsWith('mysql-'));
const servers = useServers();

describe.each(['before the snapshot', 'while streaming', 'while the agent is stopped'])('%s', (when) => {
  const links = new Map<string, Link>();
  let agent: Agent;

  beforeAll(async () => {
    for (const name of names) links.set(name, await servers.link());
    const play = async () => {
      for (const [name, { source }] of links) {
        using session = await source.session();
        await session.query(readFileSync(join(folder, `${name}.sql`), 'utf8'));
      }
    };
    const pipelines = Object.fromEntries([...links].map(([name, link]) => [name, link.config({ schema: 'mirror' })]));
    if (when === 'before the snapshot') await play();
    agent = await Agent.start({ pipelines }, { env: AGENT_ENV });
    await agent.wait();
    if (when === 'while streaming') await play();
    if (when === 'while the agent is stopped') {
      await agent.stop();
      await play();
      await agent.launch();
    }
    await agent.wait();
  }, 600_000);
  afterAll(() => agent?.[Symbol.asyncDispose]());

  test.each(names)('%s', async (name) => {
    const { source, target } = links.get(name);
    expect(await baseTables(target), agent.output).toEqual(await baseTables(source));
    expect(await differences(source, target), agent.output).toEqual([]);
    expect(await agent.status(name)).toMatchObject({ state: 'streaming', dlq: { open: 0 } });
  });
});
