import type { EncodedImages, WholeChange } from '../../model/change.ts';
import { type Key, keyId } from '../../model/key.ts';
import type { KeyedShape } from '../../model/table.ts';
import { type Row, rowBytes } from '../../model/value.ts';
import { isRemoval, type Write } from '../../ports/sink.ts';

/**
 * Where a write came from:
 * - `image`: a logged update or delete.
 * - `insert`: a logged row with a new key.
 * - `moved`: a logged update that may have changed the row's shard.
 * - `unknown`: only the key is known, so the row is refreshed.
 * - `read`: a row of a snapshot.
 * - `foreign`: the key of a merged source's new row on another shard. It is looked up, but never written.
 */
export type WriteOrigin = 'image' | 'insert' | 'moved' | 'unknown' | 'read' | 'foreign';

export interface QueuedWrite extends Write {
  readonly id: string;
  readonly bytes: number;
  origin: WriteOrigin;
  changed: readonly number[] | undefined;
}

/** A write whose row is a plain property, so it can be spread. */
type DecodedWrite = Omit<QueuedWrite, 'encoded'> & { readonly encoded?: undefined };

const WRITE_OVERHEAD_BYTES = 160;

export function queuedWrite(
  shape: KeyedShape,
  key: Key,
  row: Row | null,
  version: number,
  origin: WriteOrigin,
  changed?: readonly number[],
): DecodedWrite {
  const bytes = WRITE_OVERHEAD_BYTES + rowBytes(row ?? key);
  return { shape, key, row, version, streamed: origin !== 'read', id: keyId(key), bytes, origin, changed };
}

/** The write of a change's `after`, which stays encoded until the row is read. */
export class EncodedWrite implements QueuedWrite {
  readonly shape: KeyedShape;
  readonly key: Key;
  readonly version: number;
  readonly streamed = true;
  readonly id: string;
  readonly bytes: number;
  origin: WriteOrigin;
  changed: readonly number[] | undefined;
  #change: Pick<WholeChange, 'after' | 'encoded'>;

  /** The change must be encoded, and be an insert or keep its key and its shard. */
  constructor(shape: KeyedShape, change: WholeChange, version: number) {
    this.#change = change;
    const encoded = change.encoded as EncodedImages;
    this.shape = shape;
    this.key = encoded.pick(shape.key);
    this.version = version;
    this.id = keyId(this.key);
    this.bytes = WRITE_OVERHEAD_BYTES + encoded.heldBytes;
    this.origin = encoded.hasBefore ? 'image' : 'insert';
    this.changed = encoded.changed;
  }

  get row(): Row | null {
    return this.#change.after;
  }

  /** It must stay an accessor, so that a spread which gives the write another row leaves it behind. */
  get encoded(): EncodedImages | undefined {
    return this.#change.encoded;
  }

  /** Decodes the row, and lets go of the log's memory. */
  detach(): void {
    this.#change = { after: this.#change.after };
  }
}

/** Adds cells to a write's `changed`. A write of the whole row stays one. */
export function withCells(changed: Write['changed'], more: Write['changed']): Write['changed'] {
  if (!changed || !more) return undefined;
  return more.every((index) => changed.includes(index))
    ? changed
    : [...new Set([...changed, ...more])].sort((a, b) => a - b);
}

/** Keeps the last write for each key, by table, in the order in which the keys first came. */
export function fold(writes: readonly QueuedWrite[]): Map<string, Map<string, QueuedWrite>> {
  const tables = new Map<string, Map<string, QueuedWrite>>();
  let shape: KeyedShape | undefined;
  let rows: Map<string, QueuedWrite> | undefined;
  for (const write of writes) {
    if (write.shape !== shape) rows = tables.get(write.shape.name);
    shape = write.shape;
    if (!rows) {
      rows = new Map();
      tables.set(write.shape.name, rows);
    }
    const earlier = rows.get(write.id);
    if (earlier) {
      write.origin = foldedOrigin(earlier, write);
      // A cell that changed and changed back still counts, because the target may hold the value in between.
      write.changed = earlier.shape === write.shape ? withCells(write.changed, earlier.changed) : undefined;
    }
    rows.set(write.id, write);
  }
  return tables;
}

function foldedOrigin(earlier: QueuedWrite, later: QueuedWrite): WriteOrigin {
  // An insert of a key that already exists comes from a second source.
  const arrivesTwice = !isRemoval(earlier) && (later.origin === 'insert' || later.origin === 'read');
  if (arrivesTwice || earlier.origin === 'unknown' || earlier.origin === 'foreign' || later.origin === 'foreign')
    return 'unknown';
  return !isRemoval(later) && later.origin === 'image' && earlier.origin !== 'read' ? earlier.origin : later.origin;
}
