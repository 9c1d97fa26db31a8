import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { seeded, Traffic } from '../support/traffic.ts';
import { expectLevel, useSites } from './rig.ts';

const sites = useSites();
const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 6);
const BOTH = 'ON DELETE CASCADE ON UPDATE CASCADE';

type Random = (limit: number) => number;

/** Few keys, so that rows are often made again, and moved back. */
const WORLDS = {
  'a chain, a tree and SET NULL': {
    sql: `CREATE TABLE p (id INT PRIMARY KEY, v INT);
      CREATE TABLE m (id INT PRIMARY KEY, p INT, q INT, v INT,
        FOREIGN KEY (p) REFERENCES p (id) ${BOTH}, FOREIGN KEY (q) REFERENCES p (id) ON DELETE SET NULL ON UPDATE SET NULL);
      CREATE TABLE g (id INT PRIMARY KEY, m INT, v INT, FOREIGN KEY (m) REFERENCES m (id) ${BOTH});
      CREATE TABLE n (id INT PRIMARY KEY, g INT, up INT, v INT,
        FOREIGN KEY (g) REFERENCES g (id) ON DELETE SET NULL ON UPDATE CASCADE, FOREIGN KEY (up) REFERENCES n (id) ON DELETE CASCADE)`,
    columns: { p: { id: 6 }, m: { id: 20, p: 6, q: 6 }, g: { id: 60, m: 20 }, n: { id: 40, g: 60, up: 40 } },
    publish: { partition_by: { g: 'm' } },
  },
  'keys that hold their parents, in either case': {
    sql: `CREATE TABLE p (id VARCHAR(9) PRIMARY KEY, v INT) CHARSET utf8mb4;
      CREATE TABLE m (p VARCHAR(9), id INT, v INT, PRIMARY KEY (p, id), FOREIGN KEY (p) REFERENCES p (id) ${BOTH}) CHARSET utf8mb4;
      CREATE TABLE g (id INT PRIMARY KEY, p VARCHAR(9), m INT, v INT, FOREIGN KEY (p, m) REFERENCES m (p, id) ${BOTH}) CHARSET utf8mb4;
      CREATE TABLE n (p VARCHAR(9), id INT, v INT, PRIMARY KEY (p, id), FOREIGN KEY (p) REFERENCES p (id) ${BOTH}) CHARSET utf8mb4`,
    columns: { p: { id: 'text' }, m: { p: 'text', id: 3 }, g: { id: 60, p: 'text', m: 3 }, n: { p: 'text', id: 5 } },
    publish: {},
  },
};

function cell(random: Random, range: number | string, isNullable: boolean) {
  if (isNullable && random(4) === 0) return 'NULL';
  return typeof range === 'number'
    ? random(range)
    : `'${'abcdeABCDE'.replace('E', random(9) ? 'E' : 'é')[random(10)]}'`;
}

const statementsOf = (columns: Record<string, object>) => (random: Random) => {
  const table = 'pmmgggnn'[random(8)];
  const ranges = Object.entries(columns[table]);
  const value = ([name, range]) => cell(random, range, ['q', 'g', 'up'].includes(name));
  const one = ranges[random(ranges.length)];
  const where = `WHERE id = ${cell(random, columns[table].id, false)} LIMIT 1`;
  const row = `INTO ${table} VALUES (${ranges.map(value)}, ${random(1e6)})`;
  return [
    ...Array(10).fill(`INSERT ${row}`),
    `REPLACE ${row}`,
    `DELETE FROM ${table} ${where}`,
    ...Array(2).fill(`UPDATE ${table} SET ${one[0]} = ${value(one)} ${where}`),
    ...Array(2).fill(`UPDATE ${table} SET v = ${random(1e6)} ${where}`),
  ][random(16)];
};

describe.concurrent('random cascades leave a plain consumer equal to the source', () => {
  test.for(Object.entries(WORLDS))('%s', { timeout: 60_000 + ROUNDS * 30_000 }, async ([, world]) => {
    await using site = await sites.site(world.sql);
    const agent = await site.start({ publish: { schemas: false, takeover_after: '2s', ...world.publish } });
    const random = seeded(SEED);
    const disturbances: Record<string, (traffic: Traffic) => Promise<unknown>> = {
      none: (traffic) => traffic.advance(200),
      async 'forceSync ahead of a backlog'(traffic) {
        await agent.client.pause('main');
        for (let calls = 0; calls < 4; calls++) {
          await traffic.advance(60);
          const table = 'p' in world.columns.g ? 'g' : 'mg'[calls % 2];
          await agent.json('sync', 'main', table, `id=${random(20)}`);
        }
        await agent.client.resume('main');
      },
      async 'kill -9'() {
        await agent.kill();
        await agent.launch();
      },
      resync: () => agent.client.resync('main', null),
      async 'a lost state folder'() {
        await agent.kill();
        rmSync(join(agent.folder, 'tandem-state'), { recursive: true });
        await agent.launch();
      },
    };
    const names = Object.keys(disturbances);
    for (let round = 0; round < ROUNDS; round++) {
      const name = names[round % names.length];
      const next = statementsOf(world.columns);
      await using traffic = new Traffic(site.db, (own) => `DO SLEEP(0.001); ${next(own)}`, SEED * 1000 + round);
      await traffic.advance(100);
      await disturbances[name](traffic);
      await traffic.advance(50);
      await traffic.stop();
      await agent.wait();
      await expectLevel(site, Object.keys(world.columns), `after ${name} in round ${round} of seed ${SEED}`);
    }
  });
});
