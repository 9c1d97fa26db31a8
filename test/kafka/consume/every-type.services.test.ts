import { afterAll, beforeAll, expect, test } from 'vitest';
import { Agent } from '../../support/agent.ts';
import { differences } from '../../support/compare.ts';
import type { Database } from '../../support/database.ts';
import { Debezium, tablesForDebezium } from '../../support/debezium.ts';
import { type Cluster, sharedCluster, uniqueName } from '../../support/kafka.ts';
import { everyTypeTables, RANDOM_SESSION, type RandomTable } from '../../support/random-values.ts';
import { Server } from '../../support/server.ts';

const SEED = Number(process.env.SEED ?? 1);
const BARE = { 'key.converter.schemas.enable': false, 'value.converter.schemas.enable': false };
const LAST = 'CREATE TABLE last (id INT PRIMARY KEY)';

let cluster: Cluster;
/** One for each test: Debezium fails at a date like 31 February in any database of its server. */
let servers: Server[] = [];
beforeAll(async () => {
  [cluster, ...servers] = await Promise.all([sharedCluster(), Server.start([], 'mysql'), Server.start([], 'mysql')]);
});
afterAll(() => Promise.all([cluster?.close(), ...servers.map((server) => server.stop())]));

async function change(db: Database, tables: RandomTable[]) {
  for (const { name, insertSql, updateSql } of tables) {
    await db.query(`${insertSql(12)}; ${[1, 2, 12].map(updateSql).join(';')};
      DELETE FROM ${name} WHERE id IN (3, 13); UPDATE ${name} SET id = 100 WHERE id = 4`);
  }
}

async function databaseWith(server: Server, sql: string[]) {
  const db = await server.database();
  await db.query([RANDOM_SESSION, ...sql].join(';'));
  return db;
}

test.concurrent('real Debezium feeds Tandem every type, and the target equals the source', async () => {
  const [server] = servers;
  const source = await databaseWith(server, [LAST]);
  const tables = await tablesForDebezium(source, SEED);
  for (const { createSql, insertSql } of tables) await source.query(`${createSql}; ${insertSql(8)}`);
  const modes = [
    { 'producer.override.compression.type': 'zstd' },
    { ...BARE, 'producer.override.compression.type': 'lz4' },
  ];
  const connectors = await Promise.all(
    modes.map(async (settings) => ({ db: source, settings, topic: await cluster.topic(3) })),
  );
  await using debezium = await Debezium.start(cluster, connectors);
  await change(source, tables);
  await source.query('INSERT INTO last VALUES (1)');

  // With no first copy and no repair, every row comes by a message.
  const targets = await Promise.all(connectors.map(() => server.database()));
  const pipelines = connectors.map(({ topic }, at) => [
    `mode${at}`,
    {
      source: source.url,
      target: targets[at].url,
      changes: { kafka: cluster.url(topic) },
      snapshot: { mode: 'never' },
      repair: { auto: false },
    },
  ]);
  await using agent = await Agent.start({ pipelines: Object.fromEntries(pipelines) });
  for (const target of targets) await debezium.until('the last row', () => target.value('SELECT id FROM last'));
  await agent.wait();
  expect(await agent.dlq()).toEqual([]);
  for (const target of targets) expect(await differences(source, target), agent.output).toEqual([]);
  const { changes_total, consuming } = await agent.status();
  expect(consuming.reread).toBeLessThan(changes_total);
});

test.concurrent("Tandem's own messages carry every type to a target that has no source to ask", async () => {
  const [, server] = servers;
  const source = await databaseWith(server, []);
  const tables = await everyTypeTables(source, SEED);
  for (const { createSql, insertSql } of tables) await source.query(`${createSql}; ${insertSql(8)}`);
  const targets = await Promise.all(
    [0, 1].map(() =>
      databaseWith(
        server,
        tables.map(({ createSql }) => createSql),
      ),
    ),
  );
  const pipelines = [true, false].flatMap((schemas, at) => {
    const url = cluster.url(uniqueName());
    return [
      [`out${at}`, { source: source.url, target: url, publish: { schemas, partitions: 3 } }],
      [`in${at}`, { target: targets[at].url, changes: { kafka: url }, repair: { auto: false } }],
    ];
  });
  await using agent = await Agent.start({ pipelines: Object.fromEntries(pipelines) });
  await agent.wait();
  await change(source, tables);
  expect(await agent.cli('wait', '--timeout', '200s')).toMatchObject({ code: 0 });
  expect(await agent.dlq()).toEqual([]);
  for (const target of targets) expect(await differences(source, target), agent.output).toEqual([]);
});
