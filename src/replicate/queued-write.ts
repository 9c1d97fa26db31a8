import { type Key, keyId } from '../change/key.ts';
import type { Write } from '../change/sink.ts';
import type { KeyedShape } from '../change/table.ts';
import { type Row, rowBytes } from '../change/value.ts';

/** `image` is a logged row; `insert` one that brings its key into being; `unknown` has only a key, and is refreshed. */
export type WriteOrigin = 'image' | 'insert' | 'unknown' | 'read';

export interface QueuedWrite extends Write {
  readonly id: string;
  readonly bytes: number;
  origin: WriteOrigin;
}

const WRITE_OVERHEAD_BYTES = 160;

export function queuedWrite(
  shape: KeyedShape,
  key: Key,
  row: Row | null,
  version: number,
  origin: WriteOrigin,
): QueuedWrite {
  const bytes = WRITE_OVERHEAD_BYTES + rowBytes(row ?? key);
  return { shape, key, row, version, streamed: origin !== 'read', id: keyId(key), bytes, origin };
}

/** Keeps the last write for each key, by table, in the order in which the keys first came. */
export function fold(writes: readonly QueuedWrite[]): Map<string, Map<string, QueuedWrite>> {
  const tables = new Map<string, Map<string, QueuedWrite>>();
  for (const write of writes) {
    let rows = tables.get(write.shape.name);
    if (!rows) {
      rows = new Map();
      tables.set(write.shape.name, rows);
    }
    if (write.row && write.origin === 'image' && rows.get(write.id)?.origin === 'insert') write.origin = 'insert';
    rows.set(write.id, write);
  }
  return tables;
}
