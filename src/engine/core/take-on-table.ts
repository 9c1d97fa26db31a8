import type { Position } from '../../model/change.ts';
import { type PipelineSettings, type Stage, stageWrites, type TableRules } from '../../model/settings.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';
import { ignoredColumnsOf } from './ignored-columns.ts';
import type { Progress } from './progress.ts';
import type { RunInputs } from './run-inputs.ts';
import { chooseKey } from './table-fit.ts';
import type { Tables } from './tables.ts';

interface TakeOnParts extends Pick<RunInputs, 'settings' | 'ports' | 'store' | 'runtime'> {
  readonly tables: Tables;
  readonly progress: Progress;
}

export const FRESH_COPY = { member: 0, after: null, layout: '', rows: 0 } as const;

/** Saves the stage that is now in effect, and starts or cancels the work that the move calls for. */
export function recordStage(store: PipelineStore, table: string, stage: Stage, nowMs: number): void {
  const { stage: from = null, unlevelled = false } = store.tables.get(table) ?? {};
  if (from === stage) return;
  const work = stageWrites(stage)
    ? { unlevelled: unlevelled || (from !== null && from !== 'live') }
    : { unlevelled: false, claimed: false, resyncing: false, copy: null, backfill: null };
  // Back in `shadow`, the old tool replays its backlog over newer rows. That can leave a row wrong, just as
  // stopping the old tool can, so both moves open a handover.
  const isStepBack = from === 'live' && stage === 'shadow';
  const handover = (stage === 'live' && from !== null) || isStepBack ? 'open' : null;
  store.updateTable(table, { stage, stageSinceMs: nowMs, handover, ...work });
}

/** Claims the target's table if that is allowed, and creates it if it is missing. Returns whether it created it. */
export async function takeOnTable(
  parts: TakeOnParts,
  table: string,
  rules: TableRules,
  head: Position,
): Promise<boolean> {
  const { store, ports, settings, tables, runtime } = parts;
  const source = ports.source.catalog.tables.get(table);
  const missing = !ports.target.catalog.tables.has(table);
  // After `rename` changes, the new target table is unclaimed until it has been found empty.
  if ((store.tables.get(table)?.renamedTo ?? null) !== rules.rename)
    store.updateTable(table, { renamedTo: rules.rename, claimed: false, copy: null, backfill: null });
  const record = store.tables.get(table);
  if (!source || !record?.stage || !stageWrites(record.stage) || (record.claimed && !missing)) return false;
  if (missing && settings.schema === 'manual' && 'code' in chooseKey(source, rules)) return false;
  if (missing && settings.schema === 'manual' && ignoredColumnsOf(parts).problem(table)) return false;
  const { resyncing, checkpoint } = store.record;
  // The old tool may be about to create a new table itself, and would stop on finding it there.
  const isNew =
    checkpoint !== null && !record.unlevelled && runtime.nowMs() - record.stageSinceMs < settings.oldTool.maxLagMs;
  if (missing && record.stage === 'shadow' && isNew) return false;
  const filled = !missing && (await ports.target.catalog.hasRows(table));
  // An operator may have moved the table meanwhile.
  if (store.tables.get(table)?.stage !== record.stage) return false;
  if (filled && settings.stage === null && record.chosenStage === null && !resyncing) return false;

  // A table that another tool has filled is reconciled by a sweep, which rewrites only what differs.
  const reconciles = filled && record.unlevelled && !resyncing;
  const isDue = record.claimed || record.unlevelled || resyncing || settings.snapshot.mode === 'initial';
  const copies = isDue && !reconciles && !ports.logOnly;
  const claim = () => {
    store.updateTable(table, { claimed: true, definedAt: head, incomplete: copies, unlevelled: reconciles });
    store.updateTable(table, {
      adopted: filled,
      movedTo: null,
      resyncing: resyncing && filled && !store.record.keepsHistory,
    });
    // The first copy may have ended while `hasRows` ran.
    if (copies && store.record.checkpoint === null) store.updateTable(table, { copy: FRESH_COPY });
    else if (copies) tables.backfill(table, ['copy']);
    if (resyncing && filled) tables.backfill(table, ['prune']);
  };
  // If a power cut loses the claim on a new table, that table is still empty, and is claimed again.
  if (missing && !record.claimed) store.unsynced(claim);
  else store.transaction(claim);
  if (!missing || !(await ports.target.editor.create(table, rules.key))) return false;
  runtime.log.info({ table }, 'Created the table on the target');
  return true;
}

/** Whether some table is, or would start, in a stage that writes. */
export function writesTarget(settings: PipelineSettings, store: PipelineStore): boolean {
  const stages = [...store.tables.values()].map(({ chosenStage }) => chosenStage ?? settings.stage ?? 'live');
  return (stages.length > 0 ? stages : [settings.stage ?? 'live']).some(stageWrites);
}
