/** The first that applies is given. */
export const MOVE_VERDICTS = [
  'active_on_both',
  'moved',
  'not_synced',
  'unknown',
  'would_miss',
  'would_repeat',
  'running',
  'safe',
] as const;
export type MoveVerdict = (typeof MOVE_VERDICTS)[number];

/** What would happen if a consumer group stopped on the old cluster now, and started on the new with the same id. */
export interface GroupMove {
  readonly group: string;
  readonly verdict: MoveVerdict;
  readonly active_on_old: boolean;
  readonly active_on_new: boolean;
  /** It has a usable offset on the new cluster for each partition that needs one. */
  readonly synced: boolean;
  /** Messages that it would get a second time, and that it would never get. Null when they cannot be counted. */
  readonly again: number | null;
  readonly miss: number | null;
  /** What to make of it, as a sentence. */
  readonly advice: string;
}

/** By partition, where a stopped group must start on the new cluster to get each remaining message once. */
export type ExactOffsets =
  { readonly offsets: readonly number[]; readonly why: null } | { readonly offsets: null; readonly why: string };
