import type { Catalog } from '../../../src/change/catalog.ts';
import type { ChangeLog, Position } from '../../../src/change/change-log.ts';
import type { Finding } from '../../../src/change/finding.ts';
import { noSource } from '../../../src/change/no-source.ts';
import type { MysqlAddress } from '../../../src/mysql/address.ts';
import type { Problem } from '../../../src/replicate/status.ts';
import type { SourceConfig } from '../../config/config.ts';
import type { Origin, Run, TargetSide } from '../origin.ts';

export interface UnaidedLog {
  /** For people to read. It holds no password. */
  readonly label: string;
  /** Names the log. A checkpoint is good for no other. */
  readonly name: string;
  /** Whether every reading from a position gives the same changes, in the order in which the source made them. */
  readonly isTotallyOrdered: boolean;
  /** Called once for each run of each shard. `tables` is the target's catalog, by the source's names and without stamps. */
  openLog(run: Run, target: TargetSide, tables: Catalog): ChangeLog;
  /** Where a pipeline that has never run starts. */
  start(run: Run): Promise<Position>;
  /** How an operator starts over after a gap, as a sentence. It replaces any advice to run `tandem resync`. */
  readonly startOver: string;
  /** What stands in the way on the log's side. The target is inspected here. */
  inspect?(targets: readonly MysqlAddress[], signal: AbortSignal): Promise<Finding[]>;
  /** What needs a person though replication goes on. */
  notices?(): readonly Problem[];
}

/**
 * An origin that has a log of changes, and no source to ask. Spread it to add `details` or `watch`.
 *
 * The log:
 * - has one reader. `head()` is what `wait` waits for, and is asked every few seconds; `visible()` is never asked.
 * - gives an empty batch about twice a second while it is quiet, and throws a transient fault for what may mend itself.
 *   The engine may give up a reading at any batch, and read again from an earlier position.
 * - may leave out cells (`whole: false`), which are taken from the last known row. An update or delete needs the key in
 *   `before`. A row with an `unfitCell` is parked with that cause.
 * - gives schema changes as `classifyStatement` makes them. A statement's position is the same at every reading.
 * - sets `skipsCascades` on changes that were made with foreign key checks off.
 *
 * The engine:
 * - copies nothing. A snapshot is a stretch of the log: CREATE TABLE, then inserts in any order of tables.
 * - has written or parked all before `store.record.checkpoint`, cascades included. A parked row is kept whole, so that
 *   replay and repair can write it. Rows that only clash on a unique index are retried at once.
 * - waits, naming the cause, at a change to a selected table that the target lacks or that has no key.
 * - runs each statement once, and applies the target's own cascade rules. Cascades need a total order and one shard;
 *   otherwise tables that have them are refused.
 * - runs no delayed check, and refuses sweeps, `resync`, forceSync and stages other than `live`.
 */
export function unaidedOrigin(_config: SourceConfig, _log: UnaidedLog): Origin {
  throw noSource('This origin');
}
