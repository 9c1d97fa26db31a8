import type { Key } from './key.ts';
import type { KeyedShape } from './table.ts';

/** The keys above `after` and up to `through`, in the server's own order. Null leaves that end open. */
export interface KeyRange {
  readonly after: Key | null;
  readonly through: Key | null;
}

/** Hashes rows on the server, so that it shares no decoder with the stream. */
export interface Digests {
  /** The key that ends a range of this many rows, or null if fewer are left. */
  boundary(shape: KeyedShape, after: Key | null, rows: number): Promise<Key | null>;
}
