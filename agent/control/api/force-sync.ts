import type { Stage } from '../../../src/change/settings.ts';
import type { ActionResult } from '../api.ts';
import { type ControlClient, pipelinePath } from '../client.ts';

export const MOST_SYNC_KEYS = 1000;
export const SYNC_TIMEOUT_MS = 10_000;
export const LONGEST_SYNC_TIMEOUT_MS = 600_000;

/** Key columns with their values. A JSON number keeps all its digits, however many. */
export type SyncKey = Readonly<Record<string, string | number>>;

/** `POST /v1/pipelines/NAME/sync`, with either `key` or `keys`. */
export interface SyncRequest {
  readonly table: string;
  readonly key?: SyncKey;
  readonly keys?: readonly SyncKey[];
  readonly timeout_ms?: number;
}

export interface SyncedRow {
  /** As the databases spell it. */
  readonly key: Readonly<Record<string, string | null>>;
  /** `deleted`: the source has no such row, and now the target has none. `parked`: the target refuses it. */
  readonly outcome: 'written' | 'deleted' | 'parked';
  readonly already_delivered: boolean;
  readonly error: string | null;
}

/** Status 200, unless a row is parked: that is 409, with an `error` beside these fields. */
export interface SyncResult {
  readonly pipeline: string;
  readonly table: string;
  /** Whether every row is now right on the target. */
  readonly synced: boolean;
  /** Why nothing was written, which is no failure: the toggle is off, or the table's stage does not write. */
  readonly skipped: 'force_sync_off' | `stage_${Extract<Stage, 'off' | 'verify'>}` | null;
  readonly message: string;
  /** One for each key, in order; none when skipped. */
  readonly rows: readonly SyncedRow[];
  /** Shards that own none of the rows and did not answer. One may keep a row that has moved away, until it is back. */
  readonly silent_shards: readonly number[];
}

export function syncRows(
  client: ControlClient,
  pipeline: string,
  request: SyncRequest,
  signal?: AbortSignal,
): Promise<SyncResult> {
  return client.post(pipelinePath(pipeline, 'sync'), request, signal, LONGEST_SYNC_TIMEOUT_MS + SYNC_TIMEOUT_MS);
}

/** `POST /v1/pipelines/NAME/force-sync` */
export function setForceSync(
  client: ControlClient,
  pipeline: string,
  on: boolean,
  signal?: AbortSignal,
): Promise<ActionResult> {
  return client.post(pipelinePath(pipeline, 'force-sync'), { on }, signal);
}
