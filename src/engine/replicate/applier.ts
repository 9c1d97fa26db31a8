import { Fault } from '../../model/fault.ts';
import { keyId } from '../../model/key.ts';
import { type KeyedShape, narrowShape } from '../../model/table.ts';
import type { RowStore } from '../../ports/row-store.ts';
import type { SinkWriter, Write } from '../../ports/sink.ts';
import type { ReadWriteLock } from '../../runtime/waiting.ts';
import type { Parking } from '../core/parking.ts';
import { fold, type QueuedWrite } from '../core/queued-write.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { writeAround } from '../core/write-around.ts';
import type { Cascades } from '../refresh/cascades.ts';
import type { DeferredRows } from '../refresh/deferred-rows.ts';
import type { DeleteEvidence } from '../refresh/evidence.ts';
import type { Marks } from '../refresh/marks.ts';
import type { Reconciler } from '../refresh/reconciler.ts';
import type { Refresher, RefreshItem } from '../refresh/refresher.ts';
import type { CellWrites } from './cell-writes.ts';

interface ApplierParts extends Pick<RunDeps, 'ports' | 'tables' | 'parking'> {
  readonly marks: Marks;
  readonly refresher: Pick<Refresher, 'refresh'>;
  readonly reconciler: Reconciler;
  readonly evidence: DeleteEvidence;
  readonly cascades: Cascades;
  readonly deferredRows: DeferredRows;
  readonly cellWrites: CellWrites;
  /** Held shared from the check for marks until the write has ended. */
  readonly lock: ReadWriteLock;
}

const NULL_KEY = new Fault({
  kind: 'row',
  code: 'key_not_unique',
  message: 'The configured key is NULL in this row, so it cannot be told from another.',
  next: 'Give the row a key on the source.',
});

/**
 * Writes one lane's batch. When this returns, each row is written, parked, deferred or due for a backfill. An image
 * that is outdated, incomplete or refused is replaced by a refresh, so only the source's current row is ever parked.
 */
export async function applyBatch(
  parts: ApplierParts,
  writer: SinkWriter,
  batch: readonly QueuedWrite[],
  signal: AbortSignal,
): Promise<void> {
  const { ports, tables, marks, refresher, reconciler, cascades, parking, lock } = parts;
  const reread: (RefreshItem & { image: QueuedWrite })[] = [];
  const merged = ports.source.members.length > 1;
  await lock.shared(async () => {
    let direct: QueuedWrite[] = [];
    /** Snapshot rows that may overwrite data that only the target has, and so go through the reconciler. */
    const copies: QueuedWrite[] = [];
    cascades.noteBatch(batch);
    if (cascades.isPending || cascades.spansShards) await noteReplacedRows(parts, batch);
    for (const [table, rows] of fold(batch)) {
      parts.cellWrites.review(table, rows.values());
      const hasMarks = marks.hasAny(table);
      let admitsCopies: boolean | undefined;
      let shape: KeyedShape | null = null;
      let accepted = false;
      let mustRefresh = false;
      for (const image of rows.values()) {
        if (image.shape !== shape) {
          shape = image.shape;
          accepted = tables.stillAccepts(shape);
          mustRefresh = cascades.mustRefresh(shape);
          if (!accepted) tables.missed(table);
        }
        if (!accepted) continue;
        if (image.origin === 'read') admitsCopies ??= reconciler.admitsCopies(table);
        if (image.key.includes(null) && image.row) parking.reject(new Map([[image, NULL_KEY]]));
        else if (
          image.origin === 'unknown' ||
          (mustRefresh && image.streamed) ||
          (hasMarks && marks.has(table, image.id))
        )
          reread.push({ key: image.key, image });
        else if (image.origin === 'read' && !admitsCopies && !merged) copies.push(image);
        else direct.push(image);
      }
    }
    if (merged) {
      const contested = await contestedWrites(direct, ports.target.rows, parking);
      for (const image of contested) reread.push({ key: image.key, image });
      direct = direct.filter((write) => !contested.has(write) && write.origin !== 'foreign');
    }

    const reconciliations: { end(written: readonly Write[]): void; writes: readonly QueuedWrite[] }[] = [];
    for (const some of Map.groupBy(copies, ({ shape }) => shape).values()) {
      const keys = some.map(({ key }) => key);
      const { admit, end } = reconciler.begin({ reason: 'backfill' }, keys);
      const writes = await admit(some);
      reconciliations.push({ end, writes });
      direct = direct.concat(writes);
    }

    const deferred = new Set<QueuedWrite>();
    const refused = await writeAround(writer, direct, {
      mayDefer: (write) => parts.deferredRows.mayDefer(write),
      isDeferring: (table) => parts.deferredRows.isDeferring(table),
      add(writes) {
        parts.deferredRows.add(writes);
        for (const write of writes) deferred.add(write);
      },
    });
    for (const [image, fault] of refused) reread.push({ key: image.key, image, fault });
    // Only a whole row corrects a row that a check has parked meanwhile.
    parking.settle(direct.filter((write) => !write.changed && !refused.has(write) && !deferred.has(write)));
    for (const { end, writes } of reconciliations) end(writes.filter((write) => !refused.has(write)));
  });
  for (const [reason, all] of Map.groupBy(reread, ({ image }) => (image.streamed ? 'logged' : 'backfill'))) {
    const images = all.map(({ image }) => image);
    // With merged sources the refresh is queued, so that a source that is down blocks no lane.
    if (merged) cascades.noteKeys(images, reason);
    else
      for (const [table, items] of Map.groupBy(all, ({ image }) => image.shape.name))
        await refresher.refresh(writer, { table, items, reason, mark: true }, signal);
  }
}

/** A row that a cascade removed is evidence about its children, so record it before an insert replaces it. */
async function noteReplacedRows({ cascades, evidence }: ApplierParts, batch: readonly QueuedWrite[]): Promise<void> {
  const inserts = batch.filter(({ origin }) => origin === 'insert');
  for (const [shape, some] of Map.groupBy(inserts, (write) => write.shape)) {
    if (!cascades.isAwaited(shape.name) || !evidence.passesOn(shape.name)) continue;
    const keys = some.map(({ key }) => key);
    await evidence.explained(shape, keys);
  }
}

/**
 * The logs of merged sources have no order between them. Returns the writes that may concern another source's row, and
 * so need a read of all sources: deletes, new rows whose key the target has, and keys that are parked.
 */
async function contestedWrites(
  writes: readonly QueuedWrite[],
  target: RowStore,
  parking: Parking,
): Promise<Set<QueuedWrite>> {
  const withEntries = new Set(
    new Set(writes.map(({ shape }) => shape.name)).values().filter((table) => parking.hasEntries(table)),
  );
  const contested = new Set(
    writes.filter(
      ({ row, origin, shape, id }) =>
        (row === null && origin !== 'foreign') || (withEntries.has(shape.name) && parking.holds(shape.name, id)),
    ),
  );
  const arrivals = writes.filter((write) => write.origin !== 'image' && !contested.has(write));
  for (const [shape, some] of Map.groupBy(arrivals, (write) => write.shape)) {
    const keys = some.map(({ key }) => key);
    const taken = new Set((await target.read(narrowShape(shape, []), keys)).map(keyId));
    for (const write of some) if (taken.has(write.id)) contested.add(write);
  }
  return contested;
}
