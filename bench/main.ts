import { rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { Argument, Command, InvalidArgumentError } from 'commander';
import { packagedBinary } from '../test/support/binary.ts';
import { scratchFolder } from '../test/support/scratch.ts';
import { describeMachine, describeResults } from './report.ts';
import { hotKeys, oneTransaction, uniqueIndex, wideRows } from './traffic/procedures.ts';
import { bulkDeletes, bulkUpdates, counterBesideText, manyTables, shop } from './traffic/shapes.ts';
import { backfill, cascade } from './traffic/unlogged.ts';
import { writeOnly } from './traffic/write-only.ts';
import type { BenchOptions, Trial, Workload } from './workload.ts';
import { dlqReplay, forceSync } from './workloads/by-key.ts';
import { catchUp } from './workloads/catch-up.ts';
import { consoleStudy } from './workloads/console.ts';
import { importFile } from './workloads/import.ts';
import { kafkaLatency, throughKafka } from './workloads/kafka.ts';
import { latency } from './workloads/latency.ts';
import { manyPipelines, manyShards } from './workloads/many.ts';
import { mongoStream } from './workloads/mongo.ts';
import { newSite } from './workloads/new-site.ts';
import { parityStudy, parityWide } from './workloads/parity.ts';
import { reshard } from './workloads/reshard.ts';
import { longSnapshot, snapshot, snapshotManyTables, snapshotOneTable, sweep } from './workloads/whole-tables.ts';

/** A workload with no peers prints its own figures, and gives nothing. */
type Study = (options: BenchOptions) => Promise<undefined>;

const WORKLOADS: Record<string, Workload | Study> = {
  'catch-up': catchUp(writeOnly(1), { withLimit: true }),
  'catch-up-mysql': catchUp(writeOnly(1), { flavor: 'mysql' }),
  'hot-keys': catchUp(hotKeys, { threads: [0, 4, 16] }),
  'wide-rows': catchUp(wideRows, { threads: [4, 16] }),
  'large-text': catchUp(counterBesideText, { threads: [4, 16] }),
  'bulk-updates': catchUp(bulkUpdates, { threads: [4, 16] }),
  'bulk-deletes': catchUp(bulkDeletes, { threads: [4, 16] }),
  shop: catchUp(shop),
  'many-tables': catchUp(manyTables),
  'unique-index': catchUp(uniqueIndex, { threads: [4, 16] }),
  stamps: catchUp(writeOnly(1), {
    threads: [16, 64],
    settings: { stamp: { commit_time: 'src_us', applied_time: 'applied_at' } },
  }),
  import: importFile,
  latency,
  kafka: throughKafka('target'),
  'kafka-capture': throughKafka('topic'),
  'kafka-latency': kafkaLatency,
  snapshot,
  'snapshot-one-table': snapshotOneTable,
  'snapshot-many-tables': snapshotManyTables,
  sweep,
  'force-sync': forceSync(1000),
  'dlq-replay': dlqReplay(100_000),
  backfill: catchUp(backfill(1), { threads: [4] }),
  cascade: catchUp(cascade(1), { threads: [4] }),
  'distant-target': catchUp(writeOnly(1), { threads: [16], distanceMs: 30 }),
  reshard: reshard(40_000),
  mongo: mongoStream(50_000),
  'new-site': newSite(4, 250_000),
  console: consoleStudy,
  parity: parityStudy,
  'parity-wide': parityWide,
  'long-backlog': catchUp(writeOnly(10), { threads: [] }),
  'long-snapshot': longSnapshot,
  'many-pipelines': manyPipelines,
  'many-shards': manyShards,
  'one-transaction': catchUp(oneTransaction, { threads: [] }),
};

async function measure(workload: Workload | Study, options: BenchOptions, runs: number): Promise<void> {
  await using contest = await workload(options);
  if (!contest) return;
  console.log(contest.description);
  const trials = new Map(
    [contest.tandem, ...contest.peers, ...(contest.limit ? [contest.limit] : [])].map((entrant) => [
      entrant,
      [] as Trial[],
    ]),
  );
  // Entrants take turns, so that a slow spell of the machine falls on all of them.
  for (let run = 1; run <= runs; run++) {
    for (const [entrant, done] of trials) {
      const trial = await entrant.run();
      done.push(trial);
      console.error(`  run ${run} of ${runs}: ${entrant.name}, ${trial.seconds.toFixed(2)} s`);
    }
  }
  console.log(describeResults(contest, trials));
}

function parseRuns(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number above zero.');
  return Number(text);
}

const command = new Command('npm run bench --')
  .description('Measures the packaged binary beside its peers, and checks every copy.')
  .addArgument(new Argument('[workloads...]', 'default: all').choices(Object.keys(WORKLOADS)))
  .option('--runs <count>', 'runs of each entrant (default: 3, or 1 with --quick)', parseRuns)
  .option('--quick', 'a small size, for development')
  .option('--binary <file>', 'measure this binary instead of building one')
  .parse();
const { quick = false, runs = quick ? 1 : 3, binary } = command.opts();

const scratch = scratchFolder('tandem-bench');
process.env.TEST_SCRATCH = scratch;

function finish(status: number): never {
  // Added last, so that it runs after the hooks that kill the servers.
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));
  process.exit(status);
}
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => finish(130));

try {
  console.log(describeMachine(scratch));
  const options = { quick, binary: binary ? resolve(binary) : await packagedBinary() };
  for (const name of command.args.length > 0 ? command.args : Object.keys(WORKLOADS)) {
    console.log(`\n${name}${quick ? ' (quick size: the figures say little)' : ''}`);
    await measure(WORKLOADS[name], options, runs);
  }
  finish(0);
} catch (error) {
  console.error(error);
  finish(1);
}
