import type { Fault } from '../../model/fault.ts';
import type { SinkWriter, Write } from '../../ports/sink.ts';
import type { Image } from '../../state/image-codec.ts';
import { REWIND } from '../core/checkpoints.ts';
import { fold, type QueuedWrite, queuedWrite, type WriteOrigin } from '../core/queued-write.ts';
import type { Router } from '../core/router.ts';
import type { RunDeps } from '../core/run-deps.ts';
import type { Tables } from '../core/tables.ts';
import { writeAround } from '../core/write-around.ts';
import { cannotWrite, keyDiffers, tableMissing } from './faults.ts';

export interface ImageWrite extends QueuedWrite {
  readonly isBare?: boolean;
  /** Set for a row that must be parked instead of written. It goes through its lane to keep its order. */
  readonly refusal?: Fault;
}

type ApplierDeps = Pick<RunDeps, 'tables' | 'payloads' | 'lock'>;

export const whyUnwritable = (tables: Tables, table: string): Fault =>
  cannotWrite(tables.heldFor(table) ?? (tables.isWritable(table) ? keyDiffers(table) : tableMissing(table)));

/** Null if the table is not being written now, or no longer has this image's key. */
export function writeOf(tables: Tables, image: Image, origin: WriteOrigin = 'image'): ImageWrite | null {
  const { key, row, version, isBare = false } = image;
  const shape = tables.stillAccepts(image.shape) ? image.shape : tables.keyed(image.shape);
  if (!shape || !tables.isWritable(shape.name) || String(shape.key) !== String(image.shape.key)) return null;
  return { ...queuedWrite(shape, key, row, version, origin), isBare };
}

/** Deletes the old rows first where an image omits columns, so that those columns get their defaults. */
export async function clearUnder(writer: SinkWriter, writes: readonly (Write & Image)[]): Promise<void> {
  const deletes = writes.filter(({ isBare }) => isBare).map((write) => ({ ...write, row: null }));
  if (deletes.length > 0) await writeAround(writer, deletes);
}

/** Writes one lane's batch. On return, each row is either written or parked with all of its cells. */
export function applyImages(
  { tables, payloads, lock }: ApplierDeps,
  writer: SinkWriter,
  batch: readonly ImageWrite[],
): Promise<void> {
  return lock.shared(async () => {
    const offered: ImageWrite[] = [];
    const parked = new Map<ImageWrite, Fault>();
    for (const [table, rows] of fold(batch)) {
      // The table was held after its changes were queued. Only the log reader can wait for it or leave it out.
      if (!tables.isWritable(table)) throw REWIND;
      let accepted = null;
      for (const write of rows.values() as Iterable<ImageWrite>) {
        // Someone has changed the table's key on the target, so the changes must be read again with the new key.
        if (write.shape !== accepted && !tables.stillAccepts(write.shape)) throw REWIND;
        accepted = write.shape;
        if (write.refusal) parked.set(write, write.refusal);
        else offered.push(write);
      }
    }
    await clearUnder(writer, offered);
    const refused = await writeAround(writer, offered);
    payloads.park(new Map([...parked, ...refused]));
    payloads.settle(refused.size > 0 ? offered.filter((write) => !refused.has(write)) : offered);
  });
}

const NO_PARENTS = { read: async () => [] };

/** Keeps this shard's writes, and turns the others into deletes, as their rows may have left this shard. */
export async function ownShare(router: Router, writes: readonly ImageWrite[]): Promise<ImageWrite[]> {
  const places = new Map<ImageWrite, boolean | Fault | undefined>();
  const routed = writes.filter(({ row, shape }) => row !== null && shape.routing.length > 0);
  for (const [shape, some] of Map.groupBy(routed, (write) => write.shape)) {
    const rows = some.map(({ row }) => row ?? []);
    const found = await router.belongHere(NO_PARENTS, shape, rows);
    for (const [index, write] of some.entries()) places.set(write, found[index]);
  }
  return writes.map((write) => {
    const here = places.get(write) ?? true;
    // Delete even a row that has not moved: this shard may have parked it when it had no shard.
    return here === true ? write : here ? { ...write, row: write.row, refusal: here } : { ...write, row: null };
  });
}
