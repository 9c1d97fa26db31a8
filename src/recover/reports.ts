// These are sent as they are by the control API, so their names follow the config's style.

export const DLQ_REASONS = ['rejected', 'missing', 'different', 'extra', 'unverified', 'unreadable'] as const;
export type DlqReason = (typeof DLQ_REASONS)[number];

/** Only an `open` entry is unresolved. A `repaired` one can be restored. */
export const DLQ_STATES = ['open', 'repaired', 'discarded', 'restored'] as const;
export type DlqState = (typeof DLQ_STATES)[number];

/** Column names with values as people read them. */
export type ShownRow = Readonly<Record<string, string | null>>;

export interface DlqEntry {
  readonly id: number;
  readonly pipeline: string;
  readonly shard: number;
  /** Whether its pipeline has several shards. */
  readonly sharded: boolean;
  readonly table: string;
  /** Empty for `unverified`, which stands for many rows. */
  readonly key: ShownRow;
  readonly reason: DlqReason;
  readonly state: DlqState;
  /** Automatic repair leaves it alone: an `extra` row that only a sweep found, or one that was restored. */
  readonly waits_for_operator: boolean;
  readonly error: string | null;
  readonly opened_ms: number;
}

export interface DlqStep {
  readonly time_ms: number;
  /** Null for what Tandem did by itself. */
  readonly user: string | null;
  readonly message: string;
}

/** An entry with all that is stored about it. A row is null where there was none, or it was not read. */
export interface DlqRecord extends DlqEntry {
  readonly source_row: ShownRow | null;
  readonly target_row: ShownRow | null;
  /** What a restore would put back; `row` is null if the repair inserted the row. */
  readonly kept: { readonly row: ShownRow | null; readonly time_ms: number } | null;
  readonly failures: number;
  /** Oldest first. */
  readonly history: readonly DlqStep[];
}

export interface ColumnPair {
  readonly name: string;
  /** Null is NULL, unless that side has no row. */
  readonly source: string | null;
  readonly target: string | null;
  readonly differs: boolean;
}

export interface RowPair {
  readonly on_source: boolean;
  readonly on_target: boolean;
  readonly columns: readonly ColumnPair[];
}

export interface DlqDetail extends DlqRecord {
  /** As both servers have the row now, or as stored if `stale` says why they could not be asked. */
  readonly rows: RowPair;
  readonly stale: string | null;
  /** What a replay of this id would do: it writes the `source` cells of `rows`. Null when stale. */
  readonly replay: Pick<DlqOutcome, 'outcome' | 'message'> | null;
}

/** Entries that share a cause. */
export interface DlqGroup {
  readonly pipeline: string;
  readonly table: string;
  readonly reason: DlqReason;
  readonly count: number;
  /** Both of the group's oldest entry. */
  readonly error: string | null;
  readonly opened_ms: number;
}

/**
 * - `inserted`, `updated`, `deleted`: what was done to the target's row, or in a dry run would be.
 * - `matched`: the row was right already.
 * - `gone`: the entry had been resolved before.
 * - `left`: not touched, on purpose.
 * - `failed`: the row stays as it was, and `message` says why.
 */
export type OutcomeKind = 'inserted' | 'updated' | 'deleted' | 'matched' | 'discarded' | 'gone' | 'left' | 'failed';

export interface DlqOutcome {
  readonly id: number;
  /** Both are empty if the entry is gone. */
  readonly table: string;
  readonly key: ShownRow;
  readonly outcome: OutcomeKind;
  readonly message: string | null;
}
