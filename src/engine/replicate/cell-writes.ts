import type { Position } from '../../model/change.ts';
import { keysOf } from '../../model/key.ts';
import { columnIndex, type KeyedShape } from '../../model/table.ts';
import { CURRENT } from '../../state/dlq-causes.ts';
import { type QueuedWrite, withCells } from '../core/queued-write.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { SweepLedger } from '../core/sweep-ledger.ts';
import { isAdopted } from '../core/tables.ts';

type CellWriteDeps = Pick<
  RunDeps,
  'settings' | 'ports' | 'store' | 'tables' | 'router' | 'foreignKeys' | 'parking' | 'progress' | 'checkpoints'
>;

/**
 * Decides which updates may be written as only their changed cells.
 *
 * That converges if the target's row is the source's row of any moment from the update onwards: each cell then ends at
 * its last logged value. So the whole row is written wherever the target's row may be older, or not the source's at
 * all. It is also written where the row may be newer, since a mix of two moments is a row that the source never had.
 */
export class CellWrites {
  readonly #deps: CellWriteDeps;
  /** How far an earlier run may have written. Undefined until that is known, and null if it stopped at its checkpoint. */
  #replayedTo: Position | null | undefined;
  /** By table, the positions that the stream is known to have passed. Comparing positions is slow. */
  readonly #passed = new Map<string, string>();

  constructor(deps: CellWriteDeps) {
    this.#deps = deps;
  }

  /** Must run before the stream starts. */
  async prepare(): Promise<void> {
    const { ports, checkpoints } = this.#deps;
    if (this.#replayedTo !== undefined || !ports.source.logsEveryState) return;
    this.#replayedTo = checkpoints.followsCrash ? await ports.source.log.head() : null;
  }

  /** Takes one table's folded writes. It clears `changed`, or adds to it, wherever the log's cells are not enough. */
  review(table: string, writes: Iterable<QueuedWrite>): void {
    const updates: QueuedWrite[] = [];
    for (const write of writes) if (write.changed) updates.push(write);
    if (updates.length === 0) return;
    const { foreignKeys, ports } = this.#deps;
    if (!this.isInStep(table)) {
      for (const write of updates) write.changed = undefined;
      return;
    }
    const parked = new Set(this.#parkedAmong(table, updates));
    if (parked.size > 0) for (const write of updates) if (parked.has(write.id)) write.changed = undefined;
    // A cascade changes these columns with no row event, and its rows are found on the target by their values.
    const referring = foreignKeys
      .into(table)
      .flatMap((key) => (key.actsOnUpdate || key.nullsOnDelete ? key.columns : []));
    if (referring.length === 0) return;
    // The source computes its generated columns anew with them, and the target may have those as plain columns.
    const generated = ports.source.catalog.tables.get(table)?.columns.filter((column) => column.generated) ?? [];
    const names = [...referring, ...generated.map(({ name }) => name)];
    const indexesIn = (shape: KeyedShape) => names.map((name) => columnIndex(shape, name)).filter((at) => at >= 0);
    for (const [shape, some] of Map.groupBy(updates, (write) => write.shape)) {
      const indexes = indexesIn(shape);
      for (const write of some) write.changed = withCells(write.changed, indexes);
    }
  }

  /** Whether each row of the table, unless it is parked or missing, is as the stream's earlier changes left it. */
  isInStep(table: string): boolean {
    const { store, tables, router } = this.#deps;
    const record = store.tables.get(table);
    if (!record || this.#replayedTo === undefined) return false;
    const isShared = record.stage !== 'live' || tables.stageOf(table) !== 'live' || record.handover === 'open';
    const isBeingCopied = record.copy || record.backfill || record.unlevelled || record.incomplete;
    if (isShared || isBeingCopied || store.deferred.has(table) || router.ruleFor(table)?.parent) return false;
    if (isAdopted(this.#deps, table) && (new SweepLedger(store).table(table).value.cleanMs ?? -1) < record.stageSinceMs)
      return false;
    return this.#hasPassed(table, [this.#replayedTo, record.copiedAt, record.definedAt]);
  }

  #parkedAmong(table: string, writes: readonly QueuedWrite[]): string[] {
    const { parking } = this.#deps;
    return parking.hasAny(table, CURRENT)
      ? parking.entries(table, keysOf(writes), CURRENT).map(({ keyId }) => keyId)
      : [];
  }

  #hasPassed(table: string, positions: readonly (Position | null)[]): boolean {
    const all = positions.join();
    if (this.#passed.get(table) === all) return true;
    if (positions.some((position) => position !== null && !this.#deps.progress.hasApplied(position))) return false;
    this.#passed.set(table, all);
    return true;
  }
}
