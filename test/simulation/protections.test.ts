import { afterEach, expect, test, vi } from 'vitest';
import { Ownership } from '../../src/engine/core/ownership/ownership.ts';
import { PostponedIndexes } from '../../src/engine/core/postponed-indexes.ts';
import { Progress } from '../../src/engine/core/progress.ts';
import { RowRevisits } from '../../src/engine/cutover/revisits.ts';
import { Visibility } from '../../src/engine/refresh/evidence.ts';
import { Marks } from '../../src/engine/refresh/marks.ts';
import { Reconciler } from '../../src/engine/refresh/reconciler.ts';
import { CellWrites } from '../../src/engine/replicate/cell-writes.ts';
import { HistoryGuard } from '../../src/engine/replicate/source-history.ts';
import { Rechecker } from '../../src/engine/verify/rechecker.ts';
import { ReadWriteLock } from '../../src/runtime/waiting.ts';
import { MarkStore } from '../../src/state/mark-store.ts';
import { OtherShards } from '../../src/state/other-shards.ts';
import { Network, usualCallMs } from './network.ts';
import { FIRST_WIDE_SEED, type Hazard, type Plan, planFor } from './plan.ts';
import { simulate } from './simulate.ts';
import type { Rule } from './world.ts';

// Each of the engine's protections is taken out in turn. That some schedule then fails shows both that the protection is
// needed and that the simulation can see its absence.

const MOST_SCHEDULES = 4000;
const WRONG_ROW: Rule[] = ['converges', 'nothing vanishes', 'wait'];

vi.setConfig({ testTimeout: 300_000 });
afterEach(() => vi.restoreAllMocks());

const having =
  (...wanted: Hazard[]) =>
  ({ hazards }: Plan) =>
    wanted.every((hazard) => hazards.has(hazard));

/**
 * Finds a suitable schedule that breaks one of the rules, and that breaks none with the protection back in place.
 * For a rare race, `firstSeed` is where one was last found; the search goes on from there if timing has changed.
 */
async function expectBroken(rules: Rule[], suits: (plan: Plan) => boolean, firstSeed = 1): Promise<void> {
  for (let seed = firstSeed, played = 0; played < MOST_SCHEDULES; seed++) {
    if (!suits(planFor(seed))) continue;
    played++;
    // A spy's record of its calls would keep every schedule in memory.
    vi.clearAllMocks();
    if (!rules.includes((await simulate(seed))?.rule)) continue;
    vi.restoreAllMocks();
    return expect(await simulate(seed)).toBeNull();
  }
  expect.fail(`No schedule broke ${rules.join(' or ')}.`);
}

test.each([false, true])('a row goes back if marks are not consulted (stamps: %s)', async (stamps) => {
  vi.spyOn(Marks.prototype, 'has').mockReturnValue(false);
  await expectBroken(['no going back'], (plan) => having('forceSyncs')(plan) && plan.stamps === stamps);
});

test('a row goes back if marks are retired once the stream has passed, before the checkpoint is saved', async () => {
  const { retire } = Marks.prototype;
  const started = vi.spyOn(Progress.prototype, 'startAt');
  vi.spyOn(Marks.prototype, 'retire').mockImplementation(function (log, ...rest) {
    const covers = (_: string, head: string) => (started.mock.contexts.at(-1) as Progress).hasApplied(head);
    return retire.call(this, { ...log, covers }, ...rest);
  });
  const suits = (plan: Plan) =>
    having('forceSyncs', 'crashes')(plan) && plan.database === 'plain' && !plan.verifies && !plan.stamps;
  await expectBroken(['no going back'], suits, 4928);
});

test('a row goes back if marks do not outlive the process', async () => {
  const { lastEpoch } = MarkStore.prototype;
  const opened = new WeakSet<MarkStore>();
  vi.spyOn(MarkStore.prototype, 'lastEpoch').mockImplementation(function () {
    if (!opened.has(this)) this.removeSome(Number.MAX_SAFE_INTEGER);
    opened.add(this);
    return lastEpoch.call(this);
  });
  await expectBroken(['no going back'], having('forceSyncs', 'crashes'));
});

test('a row stays old if a refresh does not wait until the source shows what the stream has', async () => {
  vi.spyOn(Visibility.prototype, 'wait').mockResolvedValue();
  await expectBroken(WRONG_ROW, having('lateVisibility'));
});

test('a row stays old if clashes are settled while other lanes write', async () => {
  // The lanes' lock is the only one that is ever shared.
  const { exclusive } = ReadWriteLock.prototype;
  const shared = vi.spyOn(ReadWriteLock.prototype, 'shared');
  vi.spyOn(ReadWriteLock.prototype, 'exclusive').mockImplementation(function (work) {
    return shared.mock.contexts.at(-1) === this ? this.shared(work) : exclusive.call(this, work);
  });
  // The race needs a slow exchange, which another lane's refresh can overtake.
  const clashesOnly = ({ seed, database, lanes, hazards, verifies, keys, transactions }: Plan) =>
    usualCallMs(seed, 'target exchange') === 30 &&
    ['target write', 'source read'].every((call) => usualCallMs(seed, call) <= 2) &&
    transactions >= 30 &&
    database === 'unique' &&
    lanes > 1 &&
    keys >= 3 &&
    !hazards.has('slowLog') &&
    !hazards.has('crashes') &&
    !hazards.has('oldTool') &&
    !verifies &&
    !hazards.has('truncates') &&
    !hazards.has('addedColumns');
  await expectBroken(WRONG_ROW, clashesOnly, 448_727);
});

test('a check raises a false alarm if it believes its first look', async () => {
  vi.spyOn(Rechecker.prototype, 'recheck').mockImplementation(async function (table, keys) {
    return { matched: [], mismatches: (await this.inspect(table, keys)) ?? [], inconclusive: [] };
  });
  await expectBroken(['no false alarm'], ({ verifies }) => verifies);
});

const admitEverything = () =>
  vi.spyOn(Reconciler.prototype, 'begin').mockReturnValue({ admit: async (writes) => writes, end() {} });

test('history is removed if a removal needs no evidence', async () => {
  admitEverything();
  await expectBroken(['no guess'], having('history'), FIRST_WIDE_SEED);
});

test('a discarded row is overwritten if a refresh does not ask the reconciler', async () => {
  admitEverything();
  await expectBroken(['discard stands'], having('damage'), 1_000_223);
});

test('an overwritten row is lost if a repair does not ask the reconciler', async () => {
  admitEverything();
  await expectBroken(['keeps a copy'], having('damage', 'repair'), FIRST_WIDE_SEED);
});

test("a restored source is believed if a new connection need not confirm the source's history", async () => {
  vi.spyOn(Network.prototype, 'onCall').mockReturnValue();
  await expectBroken(['believes no other history'], having('restoredSource', 'forceSyncs'), 1_000_432);
});

test('a restart skips ahead on a restored source if the stop is not saved', async () => {
  vi.spyOn(HistoryGuard.prototype, 'noteFailure').mockReturnValue();
  await expectBroken(['believes no other history', 'converges'], having('restoredSource'), 1_000_054);
});

test.each([
  ['restoredState', 1_003_531],
  ['lostState', 1_000_163],
] as const)(
  "nobody writes a live table if the target's record is not compared with the state (%s)",
  async (hazard, firstSeed) => {
    vi.spyOn(Ownership.prototype, 'isBehind').mockReturnValue(false);
    await expectBroken(['converges'], having(hazard, 'stageMoves'), firstSeed);
  },
);

test('an orphan stays if a cascade is not handed to the other shards', async () => {
  vi.spyOn(OtherShards.prototype, 'give').mockReturnValue();
  const suits = (plan: Plan) => having('shards')(plan) && plan.database === 'levels';
  await expectBroken(WRONG_ROW, suits, 1_000_051);
});

test('a row that an IDEMPOTENT replica pushed out stays missing if it is not revisited', async () => {
  vi.spyOn(RowRevisits.prototype, 'noteChanges').mockReturnValue();
  const suits = (plan: Plan) => having('idempotentReplica')(plan) && plan.database === 'unique';
  await expectBroken(['converges'], suits, 1_040_350);
});

test('a row stays wrong if only its changed cells are written while its table is not in step', async () => {
  vi.spyOn(CellWrites.prototype, 'isInStep').mockReturnValue(true);
  await expectBroken(WRONG_ROW, having('crashes'), 48);
});

test("a cascade removes a row that the old tool has just written if it does not wait for the row's commit to show", async () => {
  vi.spyOn(Visibility.prototype, 'waitForOldTool').mockResolvedValue();
  await expectBroken(['no guess'], having('lateVisibility', 'oldTool'), 4022);
});

test('a row goes back if a bulk insert does not look for marks', async () => {
  vi.spyOn(Marks.prototype, 'unlessMarked').mockImplementation((_, write) => write());
  await expectBroken(['no going back'], (plan) => having('forceSyncs')(plan) && plan.copiesInBulk, 999);
});

test('an index is lost if only the first copy builds it, and an older state skips its end', async () => {
  const { build } = PostponedIndexes.prototype;
  vi.spyOn(PostponedIndexes.prototype, 'build').mockImplementation(async function (known) {
    if (!known) await build.call(this);
  });
  const suits = (plan: Plan) => having('restoredState')(plan) && plan.copiesInBulk && plan.stage === null;
  await expectBroken(['keeps its indexes'], suits, 1_007_409);
});
