import type { Fault } from '../change/fault.ts';

// These are sent as they are by the control API, so their names follow the config's style.

export interface Problem {
  readonly code: string;
  readonly message: string;
  readonly next: string;
}

export const problemOf = ({ code, message, next }: Fault): Problem => ({ code, message, next });

/** `retrying` mends itself once the cause is gone; `stopped` waits for a person. */
export type PipelineState = 'starting' | 'copying' | 'streaming' | 'paused' | 'retrying' | 'stopped';

export interface TableStatus {
  readonly name: string;
  /** A `held` table is not written, and `problem` says why. */
  readonly state: 'copying' | 'backfilling' | 'streaming' | 'held';
  readonly problem: Problem | null;
  /** A sentence for each way in which the two sides' columns differ. */
  readonly drift: readonly string[];
}

export interface CopyProgress {
  readonly tables_done: number;
  readonly tables_total: number;
  readonly rows_done: number;
  /** The server's estimate. */
  readonly rows_total: number;
  readonly eta_ms: number | null;
}

export interface PipelineStatus {
  readonly name: string;
  /** Addresses without passwords. */
  readonly source: string;
  readonly target: string;
  readonly state: PipelineState;
  /** Why it is retrying or stopped. */
  readonly problem: Problem | null;
  /** Null until the stream has started. */
  readonly lag_ms: number | null;
  readonly changes_per_s: number;
  /** Since the agent started, copied rows included. */
  readonly changes_total: number;
  readonly queued_bytes: number;
  /** The most rows that a lane now writes at once. */
  readonly batch_cap: number;
  /** The saved checkpoint. */
  readonly position: string | null;
  /** Time left before the source may purge the log that the checkpoint needs. */
  readonly log_left_ms: number | null;
  readonly snapshot: CopyProgress | null;
  readonly large_transaction: { readonly done_bytes: number; readonly total_bytes: number | null } | null;
  readonly dlq: { readonly open: number; readonly oldest_age_ms: number | null };
  readonly tables: readonly TableStatus[];
}
