import { type Key, keyId } from '../../model/key.ts';
import { type KeyedShape, narrowShape, pick } from '../../model/table.ts';
import type { Logger } from '../../ports/runtime.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { isAdopted } from '../core/tables.ts';
import type { Cascades } from './cascades.ts';
import type { DeleteEvidence, Visibility } from './evidence.ts';
import type { RefreshKeys } from './refresh-keys.ts';

interface BackfillDeps
  extends Pick<
    RunDeps,
    'settings' | 'store' | 'tables' | 'ports' | 'router' | 'parking' | 'lanes' | 'checkpoints' | 'retries'
  > {
  readonly cascades: Cascades;
  readonly evidence: DeleteEvidence;
  readonly visibility: Visibility;
  readonly refreshKeys: RefreshKeys;
  readonly log: Logger;
}

const PAGE_KEYS = 5000;

/** Refreshes whole tables while the stream runs. The tables take turns by page, so a large one blocks no other. */
export async function runBackfills(deps: BackfillDeps, signal: AbortSignal): Promise<never> {
  const { tables, retries } = deps;
  for (;;) {
    await tables.changed.until(() => tables.backfilling().length > 0, signal);
    for (const table of tables.backfilling()) await retries.run(signal, () => backfillPage(deps, table, signal));
  }
}

async function backfillPage(deps: BackfillDeps, table: string, signal: AbortSignal): Promise<void> {
  const { store, tables, ports, visibility, checkpoints, refreshKeys, log } = deps;
  const job = store.tables.get(table)?.backfill;
  const shape = tables.current(table);
  if (!job || !shape) return;
  const restarts = tables.restartsOf(table);
  const prunes = job.steps[0] === 'prune';
  await visibility.wait(signal);
  // A refresh may have read a row just before the source removed it. It must finish before the keys are listed.
  if (prunes) await deps.lanes.pastPresentWork(signal);
  const sides = prunes ? [ports.target] : ports.source.members;
  const side = sides[job.member];
  // One of several sources may have gained the table since it was last described.
  if (!prunes && side && !side.catalog.tables.has(table)) await side.catalog.describe();
  const keys = side?.catalog.tables.has(table) ? await side.rows.keysAfter(shape, job.after, PAGE_KEYS) : [];
  const refresh = async (some: readonly Key[]) => {
    const wanted = prunes ? await notOfThisShard(deps, shape, some) : some;
    return refreshKeys(shape, wanted, { reason: 'backfill', mark: false }, signal);
  };
  await refresh(keys);
  // A row that the target refused may be on neither side now, so neither side's keys would list it.
  if (prunes && keys.length < PAGE_KEYS) for (const some of deps.parking.rejectedKeys(table)) await refresh(some);

  const head = await ports.source.log.head();
  const after = keys[PAGE_KEYS - 1] ?? null;
  const member = after ? job.member : (job.member + 1) % sides.length;

  await checkpoints.saveAfterWrites(() => {
    const record = store.tables.get(table);
    // The job was restarted, or the table dropped, while this page ran.
    if (!record?.backfill || record.backfill.after !== job.after || tables.restartsOf(table) !== restarts) return;
    const steps = record.backfill.steps.slice(after || member > 0 ? 0 : 1);
    // A cascade during the copy needs one more prune, and another shard may report it only long afterwards.
    const endsCopy = !prunes && steps.length === 0;
    if (endsCopy && deps.cascades.dependsOnOtherShards(table) && !isAdopted(deps, table)) steps.push('prune');
    store.updateTable(table, { backfill: steps.length > 0 ? { steps, member, after } : null, copiedAt: head });
    if (after || member > 0) return;
    if (prunes) notePruned(deps, table);
    if (record.incomplete && !steps.includes('copy'))
      store.updateTable(table, { incomplete: false, incompleteTo: head });
    if (steps.length === 0) log.info({ table }, 'Backfilled the table');
  });
  tables.changed.notify();
}

function notePruned({ store, evidence, parking }: BackfillDeps, table: string): void {
  // If no other rows are left in it, the table is now a copy of the source table that has its name.
  const isClean = store.cascadeIds() === null && parking.countExtras(table) === 0 && !parking.hasAccepted(table);
  store.updateTable(table, { resyncing: false, ...(isClean && { movedTo: null }) });
  evidence.noteEmptied(table);
}

/** The keys that this shard should not hold. A copy skips other shards' rows, so the prune removes any that moved. */
async function notOfThisShard({ ports, router }: BackfillDeps, shape: KeyedShape, keys: readonly Key[]) {
  const narrow = narrowShape(shape, shape.routing);
  const routing = pick(shape.columns, shape.routing).map((column) => narrow.columns.indexOf(column));
  const shares = await router.read(ports.source.rows, { ...narrow, routing }, keys);
  return keys.filter((key) => !Array.isArray(shares.get(keyId(key))));
}
