import { asFault, Fault, isFault } from '../../model/fault.ts';
import { keyId } from '../../model/key.ts';
import type { SyncedRow, SyncResult } from '../../model/status/force-sync.ts';
import { backoffMs, type RetryPolicy, retry } from '../../runtime/retries.ts';
import { within } from '../../runtime/system-runtime.ts';
import { abortable, Scope, Wakeup } from '../../runtime/waiting.ts';
import { countSynced, forceSyncStatus, parseKey, type ShardRow } from '../cutover/force-sync.ts';
import type { Parts } from './assemble.ts';
import { type Skip, type SyncOrder, skippedResult, syncedResult, syncFault, syncSkip, timedOut } from './runner.ts';
import type { ShardSupervisor } from './shard-supervisor.ts';
import { type Shards, unknownTable } from './shards.ts';

interface Attempt {
  readonly shard: ShardSupervisor;
  rows: ShardRow[] | Skip | null;
  /** Why its last try failed. */
  fault: Fault | null;
  ended: boolean;
}

/** After the owning shards have written, how long the others have to remove a row that has moved away from them. */
const GRACE_MS = 1000;
const MAX_ROUNDS = 4;
/** These are the caller's mistakes, so every shard would give the same answer. */
const MISTAKES = ['unknown_table', 'key_invalid', 'value_invalid'];

/** Returns once the target has committed every row, or with the reason why nothing was written. Otherwise throws. */
export async function forceSync(copy: Shards, order: SyncOrder, signal: AbortSignal): Promise<SyncResult> {
  const { settings } = copy.config;
  const { store } = copy.shards[0] as ShardSupervisor;
  const skip = (skipped: Skip) => skippedResult(settings.name, order, skipped, 'written');
  const record = store.tables.get(order.table);
  const stage = record ? (record.chosenStage ?? settings.stage) : null;
  const refused = syncSkip(forceSyncStatus({ settings, store }).on, stage);
  if (refused) return skip(refused);

  using deadline = within(order.timeoutMs, () => timedOut(order), signal);
  for (let round = 1; ; round++) {
    const attempts = await askShards(copy, order, deadline.signal);
    const skipped = attempts.find(({ rows }) => typeof rows === 'string')?.rows;
    if (typeof skipped === 'string') return skip(skipped);
    const byKey = order.keys.map((_, at) => answersFor(attempts, at));
    // Each shard reads the source separately, so every shard can see a moving row as belonging to another.
    if (byKey.some((answers) => answers.every(({ outcome, onSource }) => outcome === 'deleted' && onSource))) {
      if (round < MAX_ROUNDS) continue;
      throw syncFault('sync_failed', 'A row kept moving between shards while it was being read.');
    }
    const rows = byKey.map(summarize);
    const silent = attempts.filter((attempt) => attempt.rows === null).map(({ shard }) => shard);
    const ids = byKey.map((answers) => keyId(decisive(answers).key));
    for (const shard of silent) markOnly(shard, order.table, ids);
    countSynced(store, rows.length, rows.filter(({ already_delivered }) => already_delivered).length);
    const silentShards = silent.map(({ context }) => context.shard.index);
    return syncedResult(settings.name, order, rows, silentShards);
  }
}

const answersFor = (attempts: readonly Attempt[], at: number): ShardRow[] =>
  attempts.flatMap(({ rows }) => (Array.isArray(rows) ? (rows[at] ?? []) : []));

const decisive = (answers: readonly ShardRow[]) =>
  (answers.find(({ outcome }) => outcome instanceof Fault) ??
    answers.find(({ outcome }) => outcome === 'written') ??
    answers.find(({ delivered }) => !delivered) ??
    answers[0]) as ShardRow;

function summarize(answers: readonly ShardRow[]): SyncedRow {
  const { shownKey, outcome } = decisive(answers);
  if (outcome instanceof Fault)
    return { key: shownKey, outcome: 'parked', already_delivered: false, error: outcome.message };
  return { key: shownKey, outcome, already_delivered: answers.every(({ delivered }) => delivered), error: null };
}

/** Returns once the owning shard of every key has answered. A key that no shard owns needs an answer from all. */
async function askShards(copy: Shards, order: SyncOrder, deadline: AbortSignal): Promise<Attempt[]> {
  using asking = new Scope(deadline);
  const changed = new Wakeup();
  const attempts = copy.shards.map((shard): Attempt => ({ shard, rows: null, fault: null, ended: false }));
  for (const attempt of attempts) void askShard(copy, attempt, order, changed, asking.signal);

  const isAnswered = () =>
    attempts.every(({ rows }) => rows !== null) ||
    attempts.some(({ rows }) => typeof rows === 'string') ||
    order.keys.every((_, at) => answersFor(attempts, at).some(({ owned }) => owned));
  const mistake = () => attempts.find(({ fault }) => fault && MISTAKES.includes(fault.code))?.fault;
  const cause = () => mistake() ?? attempts.find(({ rows, fault }) => rows === null && fault)?.fault;
  await changed
    .until(() => isAnswered() || mistake() !== undefined || attempts.every(({ ended }) => ended), asking.signal)
    .catch((late) => {
      if (!(late instanceof Fault)) throw late;
      const waited = attempts.find(({ rows }) => rows === null)?.shard;
      const silent = waited && attempts.length > 1 && `Shard ${waited.context.shard.index} has not answered.`;
      const why = cause()?.message ?? waited?.status().problem?.message;
      throw syncFault(late.code, [late.message, silent, why].filter(Boolean).join(' '));
    });
  if (!isAnswered()) throw cause();
  const isOver = () => attempts.every(({ ended, fault }) => ended || fault);
  if (!isOver()) {
    using grace = within(GRACE_MS, syncFault('sync_timed_out', 'A shard is slow.'), asking.signal);
    await changed.until(isOver, grace.signal).catch(() => {});
  }
  return attempts.map((attempt) => ({ ...attempt }));
}

async function askShard(
  copy: Shards,
  attempt: Attempt,
  order: SyncOrder,
  changed: Wakeup,
  signal: AbortSignal,
): Promise<void> {
  const { shard } = attempt;
  const { runtime } = shard.context;
  const policy: RetryPolicy = (error, failures) => {
    attempt.fault = asFault(error);
    const isTransient = isFault(error, 'transient', 'schema') || attempt.fault.code === 'target_reconnected';
    attempt.ended = !isTransient || shard.status().state === 'stopped';
    changed.notify();
    return attempt.ended ? null : backoffMs(failures, runtime);
  };
  await retry(runtime, signal, policy, async () => {
    const stale = attempt.fault?.kind === 'schema';
    attempt.rows = await shard.withRun(signal, ({ parts }, own) =>
      abortable(syncHere(copy, parts, order, stale, own), own),
    );
    attempt.ended = true;
    changed.notify();
  }).catch(() => {});
}

async function syncHere(copy: Shards, parts: Parts, order: SyncOrder, stale: boolean, signal: AbortSignal) {
  const { tables, store, discovery, selection, ports } = parts;
  const { table } = order;
  const { state, last_error } = ports.check.breakers.target.status();
  // While the target is down, these refreshes would pile up in the lanes.
  if (state !== 'closed') throw syncFault('sync_failed', `The target is down. ${last_error}`, 'transient');
  const isKnown = selection.rulesFor(table) !== null && ports.source.catalog.tables.has(table);
  if (!isKnown) throw unknownTable(copy, table);
  const stage = tables.stageOf(table);
  const skipped = syncSkip(true, stage);
  if (skipped) return skipped;
  if (stale || store.tables.get(table)?.stage !== stage || !(tables.current(table) ?? tables.heldFor(table)))
    await discovery.run((name) => name === table);
  const shape = tables.current(table);
  if (shape) {
    const keys = order.keys.map((typed) => parseKey(shape, typed));
    return parts.syncQueue.sync(shape, keys, signal);
  }
  const held = tables.heldFor(table);
  throw held ? new Fault({ kind: 'fatal', ...held }) : syncFault('sync_failed', 'The table is changing.', 'transient');
}

/** Marks the keys on a shard that did not answer, so that its stream later writes no old images of these rows. */
function markOnly({ pipeline, store }: ShardSupervisor, table: string, ids: readonly string[]): void {
  if (pipeline) pipeline.parts.marks.add(table, ids);
  else store.marks.add(table, ids, store.marks.lastEpoch() ?? 0);
}
