import { deepStrictEqual } from 'node:assert/strict';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { describeFindings } from '../../src/model/status/parity.ts';
import { formatBytes, formatCount } from '../../src/model/text.ts';
import { Agent } from '../../test/support/agent.ts';
import { Broker, uniqueName } from '../../test/support/kafka.ts';
import { until } from '../../test/support/until.ts';
import { usageOf } from '../contenders/tandem.ts';
import type { BenchOptions, Workload } from '../workload.ts';

const MESSAGES_PER_S = 3500;
const SENDS_PER_S = 10;
const STEADY_FIELDS = 50;
const WIDE_FIELDS = 500;
/** Short, so that ids are pruned for most of the run. */
const WINDOW = '2s';
/** One new message in this many differs, which shows that they were compared. */
const FAULT_EVERY = 1000;

/** Groups of ten fields. The two sides differ in an ignored field, so no pair is equal byte for byte. */
function messageMaker(fields: number) {
  const valueAt = (at: number) => [`text ${at} of the order`, at * 1.25, at % 3 === 0, null, 7_000_000 + at][at % 5];
  const group = (first: number) => Array.from({ length: 10 }, (_, at) => [`field_${first + at}`, valueAt(first + at)]);
  const groups = Array.from({ length: fields / 10 }, (_, at) => [`part_${at}`, Object.fromEntries(group(at * 10))]);
  const rest = JSON.stringify(Object.fromEntries(groups)).slice(1);
  return (n: number, side: number) => {
    const orderId = `${2n ** 60n + BigInt(n >> 2)}`;
    const total = n % FAULT_EVERY === 0 ? side : n;
    return {
      key: orderId,
      value: `{"orderId":${orderId},"action":"a${n % 4}","publishedAt":${side},"total":${total},${rest}`,
    };
  };
}

async function topicPair(broker: Broker, fields: number) {
  const topics = [await broker.topic(6), await broker.topic(8)];
  const producer = await broker.producer();
  const make = messageMaker(fields);
  const [old, fresh] = topics.map((topic) => broker.url(topic));
  const check = { old, new: fresh, id: ['orderId', 'action'], ignore: ['publishedAt'], window: WINDOW };
  const send = (from: number, count: number) =>
    Promise.all(
      topics.map((topic, side) =>
        producer.send({ topic, messages: Array.from({ length: count }, (_, at) => make(from + at, side)) }),
      ),
    );
  return { topics, send, bytes: make(0, 0).value.length, config: stringify({ parity: { orders: check } }) };
}

const checkOf = async (agent: Agent) => (await agent.client.status()).parity.checks[0];

const memoryOf = (agent: Agent) =>
  Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${agent.pid}/status`, 'utf8'))[1]) * 1024;

async function comparesAll(agent: Agent, pairs: number): Promise<void> {
  await until('every pair to be compared', async () => (await checkOf(agent)).compared === pairs, 300_000);
  deepStrictEqual(describeFindings(await checkOf(agent)), `${formatCount(Math.ceil(pairs / FAULT_EVERY))} different`);
}

async function steady(broker: Broker, seconds: number): Promise<void> {
  const { send, bytes, config } = await topicPair(broker, STEADY_FIELDS);
  await using agent = await Agent.start(config);
  const perSend = MESSAGES_PER_S / SENDS_PER_S;
  const samples: { memory: number; state: number; behind: number; answerMs: number }[] = [];
  const sample = async (sent: number) => {
    const askedMs = performance.now();
    const { compared } = await checkOf(agent);
    const state = statSync(join(agent.folder, 'tandem-state/state.db')).size;
    samples.push({
      answerMs: performance.now() - askedMs,
      behind: sent - compared,
      memory: memoryOf(agent),
      state,
    });
  };
  const asked: Promise<void>[] = [];
  const startCpuS = usageOf(agent.pid).cpuSeconds;
  const startMs = performance.now();
  for (let turn = 0; turn < seconds * SENDS_PER_S; turn++) {
    await send(turn * perSend, perSend);
    asked.push(sample((turn + 1) * perSend));
    await sleep(Math.max(0, startMs + ((turn + 1) * 1000) / SENDS_PER_S - performance.now()));
  }
  const sentMs = performance.now();
  const rate = (seconds * MESSAGES_PER_S * 1000) / (sentMs - startMs);
  await Promise.all([...asked, comparesAll(agent, seconds * MESSAGES_PER_S)]);
  const afterS = (performance.now() - sentMs) / 1000;
  const cores = (usageOf(agent.pid).cpuSeconds - startCpuS) / seconds;
  const byFifth = (name: keyof (typeof samples)[number], format: (value: number) => string) =>
    [0, 1, 2, 3, 4]
      .map((fifth) => samples.slice((fifth * samples.length) / 5, ((fifth + 1) * samples.length) / 5))
      .map((some) => format(Math.max(...some.map((one) => one[name]))).padStart(11))
      .join('');
  console.log(`${formatCount(rate)} messages/s a side for ${seconds} s, with ${STEADY_FIELDS} fields (${formatBytes(bytes)}) and a window of ${WINDOW}.
The most in each fifth of the run:
  Pairs not compared yet${byFifth('behind', formatCount)}
  Memory                ${byFifth('memory', formatBytes)}
  State file            ${byFifth('state', formatBytes)}
  Socket's answer, ms   ${byFifth('answerMs', formatCount)}
The last pair was compared ${afterS.toFixed(1)} s after it was sent. At ${formatCount(MESSAGES_PER_S)} a second, Tandem takes ${cores.toFixed(2)} of a core.`);
  if (rate < MESSAGES_PER_S * 0.98)
    console.log('The load itself fell short of its rate, so this run shows too little.');
}

/** Goes by the rate from the first messages to the last, so that no start-up counts. */
async function secondsFor(done: () => number | Promise<number>, total: number): Promise<number> {
  const first = await until('the first messages', done);
  const startMs = performance.now();
  await until('the last messages', async () => (await done()) >= total, 300_000);
  return (((performance.now() - startMs) / 1000) * total) / (total - first);
}

export const parityWide: Workload = async ({ quick, binary }) => {
  process.env.TANDEM_BINARY = binary;
  const broker = await Broker.start();
  const pairs = quick ? 3000 : 20_000;
  const { topics, send, bytes, config } = await topicPair(broker, WIDE_FIELDS);
  for (let from = 0; from < pairs; from += 100) await send(from, 100);

  const onlyParse = async () => {
    let parsed = 0;
    const consumer = broker.client.consumer({ groupId: uniqueName(), maxWaitTimeInMs: 100 });
    await consumer.subscribe({ topics, fromBeginning: true });
    await consumer.run({
      async eachBatch({ batch }) {
        for (const { value } of batch.messages) JSON.parse(value.toString());
        parsed += batch.messages.length;
      },
    });
    const seconds = await secondsFor(() => parsed / 2, pairs);
    await consumer.disconnect();
    return { seconds };
  };
  const compare = async () => {
    await using agent = await Agent.start(config);
    const seconds = await secondsFor(async () => (await checkOf(agent)).compared, pairs);
    await comparesAll(agent, pairs);
    return { seconds, ...usageOf(agent.pid) };
  };
  return {
    description: `Compare a backlog of ${formatCount(pairs)} pairs with ${WIDE_FIELDS} fields (${formatBytes(bytes)})`,
    amount: pairs,
    unit: 'pairs',
    tandem: { name: 'Tandem', run: compare },
    peers: [{ name: 'A kafkajs consumer that only parses', run: onlyParse }],
    [Symbol.asyncDispose]: () => broker[Symbol.asyncDispose](),
  };
};

export async function parityStudy({ quick, binary }: BenchOptions): Promise<undefined> {
  process.env.TANDEM_BINARY = binary;
  await using broker = await Broker.start();
  await steady(broker, quick ? 5 : 30);
}
