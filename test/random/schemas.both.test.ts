import { expect, test } from 'vitest';
import { Fleet } from '../routing/fleet.ts';
import { differences } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { seeded } from '../support/traffic.ts';
import { createTable, TABLES } from './schema.ts';
import { Workload } from './workload.ts';

// RANDOM_SEEDS=1-200 plays more of them, and RANDOM_SEEDS=7 one.
const [first, last = first] = (process.env.RANDOM_SEEDS ?? '1-2').split('-').map(Number);
const BURSTS = 12;

const servers = useServers();
const cases = Array.from({ length: last - first + 1 }, (_, at) => ({
  seed: first + at,
  shards: (first + at) % 2 ? 1 : 3,
}));

test.each(cases)(
  'seed $seed, on $shards shards: the copy is equal after every burst',
  async ({ seed, shards }) => {
    const random = seeded(Math.imul(seed, 0x9e3779b1));
    const schema = TABLES.map((table) => createTable(random, table)).join(';\n');
    await using fleet = await Fleet.on([servers.source], Array(shards).fill(servers.target), schema);
    const workload = new Workload(fleet.source, random);
    for (let count = 0; count < 400; count++) await workload.write();
    const rules = shards > 1 ? { shard_by: 'id' } : {};
    await fleet.start({ schema: 'mirror', verify: { enabled: false }, tables: { '*': rules } });

    for (let burst = 1; burst <= BURSTS; burst++) {
      const before = workload.statements.length;
      // A stream that is behind meets definitions and rows that are newer than its log.
      const manner = ['running', 'running', 'paused', 'killed'][random(4)];
      if (manner === 'paused') await fleet.agent.client.pause('main');
      // A schema change can cause a backfill, which would hide a missed cascade, so half of the bursts have none.
      const changesSchema = random(2) === 0;
      for (let count = 0; count < 150; count++) {
        if (manner === 'killed' && count === 75) await fleet.agent.kill();
        await (changesSchema && random(50) === 0 ? workload.changeSchema() : workload.write());
      }
      if (manner === 'paused') await fleet.agent.client.resume('main');
      if (manner === 'killed') await fleet.agent.launch();
      await fleet.agent.wait();

      const found = [...(await fleet.agent.dlq())];
      for (const [index, target] of fleet.targets.entries())
        found.push(...(await differences(fleet.source, target, { share: () => `id % ${shards} = ${index}` })));
      const story = [`Burst ${burst}, ${manner}`, schema, ...workload.statements.slice(before), fleet.agent.output];
      expect(found, story.join('\n')).toEqual([]);
    }
    // Refused statements prove nothing.
    expect(workload.statements.length).toBeGreaterThan(400);
  },
  240_000,
);
