import { expect, test } from 'vitest';
import { FIRST_WIDE_SEED } from './plan.ts';
import { explain, simulate } from './simulate.ts';

// SIMULATION_SEED=7 plays one schedule and prints its trace. SIMULATION_SCHEDULES=10000 plays that many of each kind.
const { SIMULATION_SEED, SIMULATION_SCHEDULES } = process.env;
const KINDS = [
  { firstSeed: 1, schedules: Number(SIMULATION_SCHEDULES ?? 300) },
  { firstSeed: FIRST_WIDE_SEED, schedules: Number(SIMULATION_SCHEDULES ?? 100) },
];
const SEEDS_PER_TEST = 100;

/** Schedules that once broke a guarantee. A change to the model or to the engine's timing can blunt one. */
const REGRESSIONS: [what: string, seed: number][] = [
  ['a middle row is inserted and deleted within one batch', 291],
  ['a cascade passes on a unique value that no middle row shows any more', 1497],
  ['a middle row is written over before its cascade is followed', 2493],
  ['a cascade passes through a parked middle row', 1633],
  ['the old tool removes a middle row before its dependent is written', 301],
  ['a batch crosses the end of a resumed copy', 21495],
  ["a crash replays a grandchild's image after its middle row is gone", 17871],
  ['a middle row is read anew before the stream brings its insert', 13476],
  ["a refresh lands after its cascade's search", 13210],
  ['a backfill runs while its table is rebuilt', 8620],
  ['a failover loses a TRUNCATE', 83335],
  ['the old tool moves a unique value while a clash is settled', 1775],
  ['a stage is moved in the middle of a survey', 1_000_684],
  ['a middle row has a discarded entry on another shard', 1_000_864],
  ['a replica catches up after a step back from live', 1_007_869],
  ['a row that the old tool left under its former parent goes with its new one', 1_003_181],
  ['a parked row of a sharded tree is met by every backfill', 1_003_567],
  ['the old tool removes a row that a cascade has left with no shard', 1_003_475],
  ['a shard fails while many cascades are followed at once', 1_000_466],
  ['a middle row that the log cannot explain is parked, and has dependents', 1_001_280],
  ['a restore leaves a refused row on neither side', 1_002_354],
  ["a killed agent's write lands after a step back to verify", 1_002_922],
  ['a merged source gets its table back just before a backfill', 1_007_181],
  ["a parent's value becomes NULL, and the old tool removes the child", 1_007_093],
  ['a long queue of cascades meets connections that keep breaking', 1_006_237],
  ['a table is claimed just as the first copy ends', 1_001_920],
  ['an earlier run wrote a commit that reads do not show yet', 1_000_361],
  ['an IDEMPOTENT replica skips a change of key, and leaves the old row', 1_040_350],
  ['SET NULL leaves a row with no shard while it moves between two', 1_003_361],
  ["a killed agent's record lands after an older state has started", 1_003_676],
  ['a row gets another parent unlogged, and a cascade removes it during the backfill', 1_000_053],
];

async function expectSound(seed: number): Promise<void> {
  if (await simulate(seed)) expect.fail(await explain(seed));
}

if (SIMULATION_SEED) {
  test(`seed ${SIMULATION_SEED} keeps the guarantees`, async () => {
    console.log(await explain(Number(SIMULATION_SEED)));
    expect(await simulate(Number(SIMULATION_SEED))).toBeNull();
  });
} else {
  test('a seed gives the same schedule every time', async () => {
    for (const { firstSeed } of KINDS)
      for (let seed = firstSeed; seed < firstSeed + 15; seed++) expect(await explain(seed)).toBe(await explain(seed));
  });

  test.each(REGRESSIONS)('%s (seed %i)', (_, seed) => expectSound(seed));

  for (const { firstSeed, schedules } of KINDS) {
    for (let first = firstSeed; first < firstSeed + schedules; first += SEEDS_PER_TEST) {
      const last = Math.min(first + SEEDS_PER_TEST, firstSeed + schedules) - 1;
      test(`seeds ${first} to ${last} keep the guarantees`, async () => {
        for (let seed = first; seed <= last; seed++) await expectSound(seed);
      });
    }
  }
}
