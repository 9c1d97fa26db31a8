import { execFile, spawn } from 'node:child_process';
import { globSync, readFileSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { afterAll, beforeAll, test } from 'vitest';
import { stringify } from 'yaml';
import { Agent } from '../support/agent.ts';
import { Broker, type Cluster, javaArgs, sharedCluster, uniqueName } from '../support/kafka.ts';
import { tool } from '../support/scratch.ts';
import { until } from '../support/until.ts';
import { startMirrorMaker } from './mirror-maker.ts';
import { CARD, ORDER_RULES, plantedOrders, sendAll } from './orders.ts';

let old: Cluster;
let fresh: Broker;
beforeAll(async () => {
  [old, fresh] = await Promise.all([sharedCluster(), Broker.start()]);
});
afterAll(async () => {
  old.close();
  await fresh.stop();
});

const checkOf = async (agent: Agent) => (await agent.client.status()).parity.checks[0];

test.concurrent('faults of every kind among 100,000 messages are reported exactly, across kill -9', async ({
  expect,
}) => {
  const planted = plantedOrders(100_000);
  const [oldTopic, newTopic] = [await old.topic(3), await fresh.topic(5)];
  // One more message of the last order goes to another partition than its others.
  const stray = { key: planted.old.at(-1).key, value: '{"orderId":1,"action":"strayed"}' };
  await Promise.all([sendAll(old, oldTopic, [...planted.old, stray]), sendAll(fresh, newTopic, planted.fresh)]);
  const producer = await fresh.producer();
  const [{ partition }] = await producer.send({ topic: newTopic, messages: [planted.fresh.at(-1)] });
  await producer.send({ topic: newTopic, messages: [{ ...stray, partition: (partition + 1) % 5 }] });
  const ids = { ...planted.ids, duplicate: [...planted.ids.duplicate, planted.fresh.at(-1).id] };

  const check = { old: old.url(oldTopic), new: fresh.url(newTopic), ...ORDER_RULES, window: '3s' };
  await using agent = await Agent.start(stringify({ parity: { orders: check } }), { args: ['--log-level', 'debug'] });
  const killedAt: number[] = [];
  for (const compared of [1, 30_000, 60_000]) {
    killedAt.push(
      await until(`${compared} pairs`, async () => [(await checkOf(agent)).compared].find((n) => n >= compared)),
    );
    await agent.kill();
    await agent.launch();
  }
  expect(killedAt.at(-1)).toBeLessThan(99_000);
  const once = await agent.cli('parity', 'orders', '--once', '--json', '--samples', '1000');
  const settled = ({ state, old, new: other }) => state === 'following' && old.waiting + other.waiting === 0;
  await until('every window to close', async () => settled(await checkOf(agent)), 120_000);
  const running = await agent.cli('parity', 'orders', '--json', '--samples', '1000');

  for (const { code, stdout } of [once, running]) {
    const report = JSON.parse(stdout);
    for (const [kind, wanted] of Object.entries(ids)) {
      expect(wanted.length).toBeGreaterThan(30);
      const found = report.samples[kind].map(({ id }) => id);
      expect([kind, report[kind], found.sort()]).toEqual([kind, wanted.length, wanted.toSorted()]);
    }
    expect(Object.fromEntries(report.fields.map(({ kind, path, count }) => [`${kind} ${path}`, count]))).toEqual(
      planted.fields,
    );
    expect([code, report]).toMatchObject([1, { scattered: 1, compared: 100_001 - 100, old_repeats: 50, late: 0 }]);
  }
  const metrics = await text(
    await new Promise((resolve) => get({ socketPath: agent.client.socketPath, path: '/v1/metrics' }, resolve)),
  );
  expect(metrics).toContain('tandem_parity_findings{check="orders",kind="missing"} 50\n');
  const shown = (await agent.cli('parity')).stdout;
  expect(shown).toMatch(/changed +ledger in 50 of 99,901\n.*9007199254740993 → 9007199254740992/);
  const state = globSync(join(agent.folder, 'tandem-state/state.db*')).map((file) => readFileSync(file, 'latin1'));
  expect(state.length).toBeGreaterThan(0);
  expect(
    [once.stdout, once.stderr, running.stdout, shown, agent.output, ...state].some((one) => one.includes(CARD)),
  ).toBe(false);
});

test.concurrent('the consumer report is right with real MirrorMaker 2', async ({ expect, onTestFailed }) => {
  const topic = await old.topic(2);
  const prefix = uniqueName('g');
  const [oldAdmin, newAdmin] = [await old.admin(), await fresh.admin()];
  // Markers of transactions make the offsets of the two clusters differ.
  const producer = await old.producer({ transactionalId: uniqueName(), idempotent: true });
  const publish = async (from: number, count: number, end = 'commit') => {
    const transaction = await producer.transaction();
    const messages = Array.from({ length: count }, (_, at) => ({ partition: at % 2, value: `{"id":${from + at}}` }));
    await transaction.send({ topic, messages });
    await transaction[end]();
  };
  await publish(900, 2, 'abort');
  for (const from of [0, 200, 400]) await publish(from, 200);
  // Old offsets are given from after the aborted message and its marker.
  const place = (admin, group: string, ...offsets: number[]) =>
    admin.setOffsets({
      groupId: prefix + group,
      topic,
      partitions: offsets.map((offset, partition) => ({
        partition,
        offset: `${offset + (admin === oldAdmin ? 2 : 0)}`,
      })),
    });
  await Promise.all([
    place(oldAdmin, 'synced-a', 150, 260),
    place(oldAdmin, 'synced-b', 303, 303),
    place(oldAdmin, 'unsynced', 5, 5),
  ]);

  await using mirror = startMirrorMaker(old, fresh, topic, `${prefix}synced-.*`);
  onTestFailed(() => console.log(mirror.output.slice(-5000)));
  const check = { old: old.url(topic), new: fresh.url(topic), id: 'id' };
  await using agent = await Agent.start(stringify({ parity: { orders: check } }));
  const committed = async (group: string) => {
    const [{ partitions }] = await newAdmin.fetchOffsets({ groupId: prefix + group, topics: [topic] });
    return partitions.sort((a, b) => a.partition - b.partition).map(({ offset }) => Number(offset));
  };
  await until('the mirror', async () => (await checkOf(agent)).compared === 600, 200_000);
  await until(
    'synced offsets',
    async () => [...(await committed('synced-a')), ...(await committed('synced-b'))].every((at) => at >= 0),
    200_000,
  );
  await mirror.stop();

  // Each group has had these many from each partition, and the mirror's offsets count messages.
  const [a, b] = [await committed('synced-a'), await committed('synced-b')];
  const again = { a: 149 - a[0] + (258 - a[1]), b: 600 - b[0] - b[1] };
  expect(again.a).toBeGreaterThan(0);
  await publish(600, 10);
  await Promise.all(
    Object.entries({
      exact: [
        [150, 303],
        [149, 300],
      ],
      ahead: [
        [150, 150],
        [159, 140],
      ],
      unmirrored: [
        [308, 305],
        [300, 300],
      ],
      copied: [
        [303, 303],
        [303, 303],
      ],
    }).flatMap(([group, [onOld, onNew]]) => [place(oldAdmin, group, ...onOld), place(newAdmin, group, ...onNew)]),
  );
  const verdicts = async (...args: string[]) =>
    Object.fromEntries(
      (await agent.json('consumers', 'orders', ...args)).groups.map(({ group, verdict, again, miss }) => [
        group.slice(prefix.length),
        `${verdict} ${again} ${miss}`,
      ]),
    );
  const expected = {
    'synced-a': `would_repeat ${again.a} 0`,
    'synced-b': again.b === 0 ? 'safe 0 0' : `would_repeat ${again.b} 0`,
    unsynced: 'not_synced null null',
    exact: 'safe 0 0',
    ahead: 'would_miss 9 10',
    unmirrored: 'would_repeat 7 0',
    copied: 'not_synced null null',
  };
  expect(await verdicts()).toEqual(expected);
  expect(await verdicts('--once')).toEqual(expected);
  const exitFor = async (group: string) => (await agent.cli('consumers', '--group', prefix + group)).code;
  expect([await exitFor('exact'), await exitFor('ahead'), await exitFor('unheard-of')]).toEqual([0, 1, 2]);

  // The runbook's way from `would_repeat` to `safe`, with Kafka's own tool.
  const offsetsFor = (group: string, ...args: string[]) =>
    agent.cli('consumers', '--group', prefix + group, '--offsets', ...args);
  const [{ stdout: csv }, unsynced, unmirrored] = await Promise.all([
    offsetsFor('synced-a'),
    offsetsFor('unsynced', '--once'),
    offsetsFor('unmirrored'),
  ]);
  expect([csv, unsynced.stdout]).toEqual([`${topic},0,149\n${topic},1,258\n`, `${topic},0,5\n${topic},1,5\n`]);
  expect(unmirrored).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('the mirror is behind') });
  expect(await committed('synced-a')).toEqual(a);
  const file = join(agent.folder, 'offsets.csv');
  writeFileSync(file, csv);
  await promisify(execFile)(tool('java'), [
    ...javaArgs('org.apache.kafka.tools.consumer.group.ConsumerGroupCommand'),
    ...`--bootstrap-server ${fresh.address} --group ${prefix}synced-a --reset-offsets --execute --from-file`.split(' '),
    file,
  ]);
  expect((await verdicts())['synced-a']).toBe('safe 0 0');

  const consumer = old.client.consumer({ groupId: `${prefix}exact`, maxWaitTimeInMs: 100 });
  await consumer.subscribe({ topic });
  await consumer.run({ autoCommit: false, eachMessage: async () => {} });
  expect([(await verdicts()).exact, (await agent.client.status()).alerts]).toEqual(['running 0 0', []]);
  // With the consumer protocol of Kafka 4, which older calls do not describe.
  const args = [
    '--bootstrap-server',
    fresh.address,
    '--topic',
    topic,
    '--group',
    `${prefix}exact`,
    '--command-property',
    'group.protocol=consumer',
  ];
  const java = spawn(tool('java'), [...javaArgs('org.apache.kafka.tools.consumer.ConsoleConsumer'), ...args], {
    stdio: 'ignore',
  });
  using _java = { [Symbol.dispose]: () => java.kill('SIGKILL') };
  const alarm = await until('the alarm', async () =>
    (await agent.client.status()).alerts.find(({ code }) => code === 'group_on_both'),
  );
  expect([alarm.message, (await verdicts()).exact]).toEqual([
    expect.stringContaining(`${prefix}exact`),
    expect.stringMatching(/^active_on_both/),
  ]);
  await consumer.disconnect();
  await until('the alarm to end', async () => (await agent.client.status()).alerts.length === 0);
  expect((await verdicts()).exact).toBe('moved null null');

  // Tandem has only watched.
  const groups = (await newAdmin.listGroups()).groups.map(({ groupId }) => groupId);
  expect(groups.filter((id) => !id.startsWith(prefix))).toEqual(['old-mm2']);
  expect([await committed('synced-b'), await committed('unsynced')]).toEqual([b, [-1, -1]]);
});
