import { baseTables, differences } from '../support/compare.ts';
import { seeded } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import { FAULTS } from './faults.ts';
import { Load, SCHEMA } from './load.ts';
import { DATABASE, Rig, SHARDED_TABLES, SHARDS } from './rig.ts';

const COMPARE_EVERY = 20;

/** Lines that say what is wrong; none when the copy is equal and no check has raised an alarm. */
async function compare(rig: Rig): Promise<string[]> {
  await rig.agent.wait(120_000);
  using source = await rig.source();
  const tables = await baseTables(source);
  const found: string[] = [];
  for (const name of [DATABASE, ...SHARDS]) {
    using target = await rig.target.session(name);
    const isShard = name !== DATABASE;
    const share = (table: string) =>
      isShard && SHARDED_TABLES.includes(table) ? `id % ${SHARDS.length} = ${SHARDS.indexOf(name)}` : 'TRUE';
    const surplus = (await baseTables(target)).filter((table) => !tables.includes(table));
    const lines = [
      ...(await differences(source, target, { share })),
      ...surplus.map((table) => `${table}: only on the target`),
    ];
    found.push(...lines.map((line) => `${name}.${line}`));
  }
  return [
    ...found,
    ...(await rig.agent.dlq())
      .map((entry) => `in the DLQ: ${JSON.stringify(entry)}`)
      .filter((line) => !line.includes('"unverified"')),
  ];
}

/** Under cascades that never end, `wait` takes many times the lag, so only the stream's return is awaited under traffic. */
async function recover({ agent }: Rig, load: Load): Promise<void> {
  await until('every shard to stream again', async () => {
    const { pipelines } = await agent.client.status();
    return pipelines.every(({ shards }) => shards.every(({ state }) => state === 'streaming'));
  });
  await load.whileQuiet(() => agent.wait(120_000));
}

/** Runs seeded faults under live traffic, every kind once before any comes twice. Stops at the first difference. */
export async function runChaos(
  seed: number,
  count: number,
  checks: boolean,
  report: (line: string) => void = () => {},
): Promise<string[]> {
  const random = seeded(seed);
  await using rig = await Rig.start(SCHEMA, checks);
  await using load = new Load(rig, seed);
  const deck: string[] = [];
  for (let number = 1; number <= count; number++) {
    if (deck.length === 0) deck.push(...Object.keys(FAULTS));
    const [name] = deck.splice(random(deck.length), 1);
    report(`${number} of ${count}: ${name}`);
    await load.advance(10 + random(100));
    await FAULTS[name]({ rig, load, random });
    // Half of the faults strike a pipeline that has recovered, and half one that is still doing so.
    if (random(2) === 0) await recover(rig, load);
    if (number % COMPARE_EVERY !== 0 && number !== count) continue;
    const found = await load.whileQuiet(() => compare(rig));
    if (found.length > 0) return [...found, rig.agent.output.slice(-20_000)];
    report(`Equal after ${number} faults and ${load.committed} statements.`);
  }
  return [];
}
