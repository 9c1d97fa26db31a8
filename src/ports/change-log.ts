import type { LogBatch, Position } from '../model/change.ts';
import type { Logger } from './runtime.ts';

/** Whether a reader needs a table's changes. `isElsewhere` is true for a table of another database. */
export type Wants = (table: string, isElsewhere?: boolean) => boolean;

/** A source's committed changes, in order. */
export interface ChangeLog {
  /**
   * Reads only as fast as the caller pulls. After a schema change, `wants` is not called again until the next pull. The
   * iteration ends only by throwing. A lost connection throws a transient fault, but never between the slices of one
   * transaction.
   */
  read(from: Position, wants: Wants, signal: AbortSignal): AsyncIterable<LogBatch>;
  /** The end of the log. It covers every transaction that any read has seen, and a reader will reach it. */
  head(): Promise<Position>;
  /** A position whose transactions are all visible to any read that starts from now on. */
  visible(): Promise<Position>;
  /** Whether `position` is at or past `other`. */
  covers(position: Position, other: Position): boolean;
  /** Formats a position for people to read. */
  describe(position: Position): string;
  /** How long the source keeps its log, or null when that is unlimited or unknown. */
  retentionMs(): Promise<number | null>;
}

/** Whether `position` has not yet passed `limit`. In a merged log, it must have passed in every source. */
export const isShortOf = (log: ChangeLog, position: Position, limit: Position): boolean =>
  log.covers(limit, position) || !log.covers(position, limit);

/** What a log reader is for: the stream, the delayed check, or short reads of the log. */
export const READER_ROLES = ['stream', 'delayed', 'spare'] as const;

export type ReaderRole = (typeof READER_ROLES)[number];

export interface ReaderRequest {
  readonly role: ReaderRole;
  /** For servers that need an id which is unique among their log readers. */
  readonly serverId: number;
  /** A folder in which a large transaction can be buffered until it commits. */
  readonly spoolDir: string;
  /**
   * Roughly the most memory that one batch should take. A larger transaction then comes in slices. Without it, a log
   * keeps all but very large transactions whole.
   */
  readonly batchBytes?: number | undefined;
  /**
   * Lets changes stay `encoded`. They may then share memory with their neighbours in the log, and a malformed cell may
   * throw only when it is read.
   */
  readonly keepsEncoded?: boolean | undefined;
  readonly acceptsFilter: boolean;
  readonly log: Logger;
}
