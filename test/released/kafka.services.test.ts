import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { payloadOf, readTopic } from '../publish/rig.ts';
import type { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import type { Database } from '../support/database.ts';
import { Broker, QUICK_JAVA } from '../support/kafka.ts';
import { Fixture, statusWhen } from './fixture.ts';
import { restoreCluster, type StoredCluster } from './topics.ts';

let fixture: Fixture;
let broker: Broker;
let stored: StoredCluster;
let source: Database;

beforeAll(async () => {
  fixture = await Fixture.start('kafka', 'mariadb');
  stored = fixture.json('cluster.json');
  // The lease rows name the cluster, and the records are older than the default retention.
  broker = await Broker.start(() => ({ 'log.retention.ms': -1 }), QUICK_JAVA, ['--cluster-id', stored.clusterId]);
  await restoreCluster(broker, stored);
  source = await fixture.source.session('shop');
  await source.query("UPDATE customers SET name = 'today' WHERE id = 3");
});
afterAll(() => Promise.all([fixture?.stop(), broker?.stop()]));

/** What has been published since the release stopped. */
async function newMessages(topic: string) {
  const { partitions } = stored.topics.find(({ name }) => name === topic);
  const messages = await readTopic(broker, topic);
  return partitions.flatMap((entries, at) =>
    messages.filter(({ partition }) => partition === at).slice(entries.filter((entry) => !('end' in entry)).length),
  );
}

describe.each([
  { name: 'upgraded', hasState: true, title: 'an agent in a released state folder' },
  { name: 'replaced', hasState: false, title: 'a new agent with only the released topics and lease rows' },
])('$title', ({ name, hasState }) => {
  let agent: Agent;
  let sourced: Database;
  let sourceless: Database;
  const caughtUp = async (pipeline: string) =>
    expect(await agent.cli('wait', pipeline, '--timeout', '2m'), agent.output).toMatchObject({ code: 0 });
  const parkedIn = async (pipeline: string) => (await agent.dlq()).filter((entry) => entry.pipeline === pipeline);

  beforeAll(async () => {
    sourced = await fixture.restoreTarget(`${name}_sourced`);
    sourceless = await fixture.restoreTarget(`${name}_sourceless`);
    agent = await fixture.agent(name, { hasState, env: { BROKER_PORT: `${broker.port}` } });
    await agent.launch();
  });
  afterAll(() => agent?.[Symbol.asyncDispose]());

  test('publishes just the changes since, with the deletes that only the ledger knows', async () => {
    await caughtUp('publisher');
    const events = (await newMessages(`${name}.shop`)).filter(({ value }) => value);
    const brief = ({ key, value }) => `${payloadOf(value).op} ${payloadOf(value).source.table} ${payloadOf(key).id}`;
    // A cascade's deletes may come twice.
    expect([...new Set(events.map(brief))].sort()).toEqual([
      'c customers 21',
      'd customers 2',
      'd orders 3',
      'd orders 4',
      'u customers 3',
    ]);
    expect(events.map(brief).filter((line) => line.includes('customers'))).toHaveLength(3);
    expect((await agent.status('publisher')).force_sync).toMatchObject({ on: false, in_file: true });
  });

  test('publishes a parked row whole once the topic takes it', async () => {
    await caughtUp('files');
    const [entry, ...others] = await parkedIn('files');
    expect([entry, ...others]).toMatchObject([{ table: 'files', key: { id: '2' } }]);
    const configEntries = [{ name: 'max.message.bytes', value: '100000' }];
    const resources = [{ type: 2, name: `${name}.files`, configEntries }];
    await (await broker.admin()).alterConfigs({ validateOnly: false, resources });
    const replay = async () => (await agent.cli('dlq', 'replay', `${entry.id}`)).code;
    await expect.poll(replay, { timeout: 60_000 }).toBe(0);
    const content = await source.value('SELECT content FROM files WHERE id = 2');
    const published = (await newMessages(`${name}.files`)).map(({ value }) => payloadOf(value).after);
    expect(published.at(-1)).toEqual({ id: 2, content: content.toString('base64') });
    expect(published.filter(({ id }) => id !== 2)).toEqual([]);
  });

  test("keeps a relay's ramp, and holds its message until the old path's has come", async () => {
    const topic = `${name}.events`;
    const bodies = async () => (await readTopic(broker, topic)).map(({ value }) => `${value}`);
    await expect.poll(bodies, { timeout: 60_000 }).toEqual(['sent', 'unsent']);
    expect((await agent.status('relay')).publishing.ramp).toMatchObject({ percent: 25, awaited: 1, held: 1 });
    const producer = await broker.producer({ idempotent: false });
    await producer.send({ topic, messages: [{ key: '8', value: 'awaited', headers: { id: '2' } }] });
    await expect.poll(bodies, { timeout: 60_000 }).toEqual(['sent', 'unsent', 'awaited', 'held']);
  });

  /** The group is paused. It reads on, keeps the row that it had parked, and writes that once the column is wide enough. */
  async function consumeRest(pipeline: string, target: Database) {
    await caughtUp('publisher');
    await statusWhen(agent, 'the pause', ({ state }) => state === 'paused', pipeline);
    expect(await target.value('SELECT name FROM customers WHERE id = 1')).toBe('c1');
    await agent.client.resume(pipeline);
    await caughtUp(pipeline);
    expect(await parkedIn(pipeline)).toMatchObject([{ table: 'customers', key: { id: '20' }, reason: 'rejected' }]);
    await target.query('ALTER TABLE customers MODIFY name VARCHAR(40)');
    expect(await agent.cli('dlq', 'replay', '--pipeline', pipeline)).toMatchObject({ code: 0 });
    await caughtUp(pipeline);
    expect(await parkedIn(pipeline)).toEqual([]);
  }

  test("consumes on from its group's offsets with a source, and keeps its mark, stage and toggles", async () => {
    const untouched = "SELECT id FROM orders WHERE applied_at < '2025-01-01' ORDER BY id";
    await consumeRest('sourced', sourced);
    // The topic's last message of customer 6 says 'older', and the source says 'newer'.
    expect(await differences(source, sourced, { tables: ['customers', 'orders'] }), agent.output).toEqual([]);
    expect((await sourced.rows(untouched)).flat()).toEqual([5, 6, 7, 8, 9, 10, 11, 12]);
    const status = await agent.status('sourced');
    expect(status).toMatchObject({ repair: { on: false, in_file: true }, force_sync: { on: false, in_file: true } });
    expect(status.tables.find((table) => table.name === 'notes').stage).toBe('off');
  });

  test("consumes on from its group's offsets with no source, and replays the row that the group kept", async () => {
    // The topic has this row only before the group's offsets, so reading it again would take the change back.
    await sourceless.query("UPDATE notes SET body = 'local'");
    await consumeRest('sourceless', sourceless);
    expect(await sourceless.rows('SELECT body FROM notes')).toEqual([['local']]);
    // No message has what the source changed with its log turned off.
    expect(await sourceless.value('SELECT name FROM customers WHERE id = 6')).toBe('older');
    await sourceless.query("UPDATE customers SET name = 'newer' WHERE id = 6");
    expect(await differences(source, sourceless, { tables: ['customers', 'orders'] }), agent.output).toEqual([]);
  });
});
