import type { Position } from '../model/change.ts';
import type { Key } from '../model/key.ts';
import type { PackedRows, Packing } from '../model/packed-rows.ts';
import type { Locking } from '../model/settings.ts';
import type { KeyedShape } from '../model/table.ts';
import type { Row } from '../model/value.ts';

export interface SnapshotRequest {
  readonly tables: readonly string[];
  readonly locking: Locking;
  readonly lockTimeoutMs: number;
  /** How many scans may run at once. */
  readonly readers: number;
  /** An inexact snapshot is useless to the caller, so take a lock even if it may block other tables. */
  readonly needsExact?: boolean;
}

export interface Snapshot extends AsyncDisposable {
  /** Scans see everything before this position, so the stream starts here. */
  readonly position: Position;
  /** Whether scans of transactional tables also see nothing after it. */
  readonly exact: boolean;
  /** The source's clock when the snapshot opened. */
  readonly timeUs: number;
  /**
   * Yields the rows after a key, in the server's key order and in chunks of bounded size. It reads only as fast as the
   * caller pulls. `member` picks one database of a merged source.
   */
  scan(shape: KeyedShape, after: Key | null, member: number): AsyncIterable<Row[]>;
  /** Like `scan`, for a source that is not merged. It yields rows packed, wherever that saves it decoding them. */
  scanPacked?(shape: KeyedShape, after: Key | null, packing: Packing): AsyncIterable<Row[] | PackedRows>;
}

/** Opens snapshots, from which a pipeline copies the rows that exist before its stream starts. */
export interface SnapshotSource {
  /** Aborting the signal ends the scans and releases every lock. */
  open(request: SnapshotRequest, signal: AbortSignal): Promise<Snapshot>;
  /** Where a pipeline that copies nothing starts. */
  start(lockTimeoutMs: number, signal: AbortSignal): Promise<{ position: Position; timeUs: number }>;
}
