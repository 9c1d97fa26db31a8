import type { ActionResult, Problem } from '../api.ts';
import type { ControlClient } from '../client.ts';

export type HashVerdict = 'match' | 'mismatch' | 'inconclusive';

/** A site as it last described itself. */
export interface SiteStatus {
  readonly name: string;
  /** `copying` while it downloads a snapshot; `gone` once it was answered 410. */
  readonly state: 'copying' | 'following' | 'gone';
  /** Sequence numbers in the feed's log. */
  readonly downloaded: number | null;
  readonly imported: number | null;
  /** The age of the oldest segment that it has not downloaded. */
  readonly behind_ms: number | null;
  readonly seen_ago_ms: number;
  readonly key_id: string;
  readonly hashes: HashVerdict | null;
}

export interface FeedStatus {
  readonly name: string;
  readonly source: string;
  /** A `stopped` feed needs a person, and still serves the segments that it has. */
  readonly state: 'starting' | 'streaming' | 'retrying' | 'stopped';
  readonly problem: Problem | null;
  readonly lag_ms: number | null;
  readonly position: string | null;
  readonly changes_total: number;
  /** The segments that are kept. `first` is null when there is none. */
  readonly log: { readonly first: number | null; readonly last: number; readonly bytes: number };
  readonly retention_ms: number;
  /** The newest snapshot. */
  readonly snapshot: { readonly made_ms: number; readonly bytes: number } | null;
  /** What it is doing beside the log, as sentences. */
  readonly work: readonly string[];
  /** Tables that it will copy into the log. */
  readonly owed: readonly string[];
  readonly hashed_ms: number | null;
  /** The newest first. */
  readonly key_ids: readonly string[];
  readonly sent_bytes_total: number;
  readonly refused_total: number;
  readonly sites: readonly SiteStatus[];
}

/** Of an agent that serves feeds. */
export interface ShippingStatus {
  /** Such as `https://0.0.0.0:7443`. */
  readonly listen: string;
  readonly problem: Problem | null;
  readonly feeds: readonly FeedStatus[];
}

export interface TableVerdict {
  readonly table: string;
  readonly verdict: HashVerdict;
  /** Null for a match. */
  readonly detail: string | null;
}

export interface HashReport {
  readonly verdict: HashVerdict;
  /** When the source was hashed, by its clock. */
  readonly taken_ms: number;
  readonly matched: number;
  /** The tables that did not match. */
  readonly others: readonly TableVerdict[];
}

/** Of a pipeline that receives one. */
export interface ReceivingStatus {
  readonly feed: string;
  /** Its name on the server, and the id that is added there if another site has that name too. */
  readonly site: { readonly name: string; readonly id: string };
  readonly mode: 'both' | 'download' | 'import';
  /** Sequence numbers in the feed's log. The last two are null within a snapshot. */
  readonly latest: number | null;
  readonly downloaded: number | null;
  readonly imported: number | null;
  readonly heard_ago_ms: number | null;
  readonly transfer: { readonly done_bytes: number; readonly total_bytes: number } | null;
  /** The snapshot that is being imported. */
  readonly copying: {
    readonly table: string | null;
    readonly tables_done: number;
    readonly tables_total: number;
  } | null;
  readonly hashes: HashReport | null;
  readonly downloaded_bytes_total: number;
  readonly damaged_total: number;
  readonly resumed_total: number;
}

/** `POST /v1/feeds/NAME/hash`, `recopy` (with `{ table }`) and `forget` (with `{ site }`). */
export const steerFeed = (
  client: ControlClient,
  feed: string,
  action: 'hash' | 'recopy' | 'forget',
  body: { readonly table?: string | undefined; readonly site?: string } = {},
) => client.post<ActionResult>(`/feeds/${encodeURIComponent(feed)}/${action}`, body, undefined);
