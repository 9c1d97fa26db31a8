import type { PipelineStatus as CommonStatus, Problem } from '../../src/replicate/status.ts';
import type { ConsumingStatus } from './api/kafka.ts';
import type { ParityStatus } from './api/parity.ts';
import type { PublishingStatus } from './api/publish.ts';
import type { ReceivingStatus, ShippingStatus } from './api/shipping.ts';

export { STAGES, type Stage } from '../../src/change/settings.ts';
export type * from '../../src/replicate/status.ts';
export { formatBytes, formatCount, formatDuration, plural } from '../text/quantities.ts';
export { visible } from '../text/visible.ts';

/** Names the operator, percent-encoded. The socket's permissions decide who may act; this only labels the record. */
export const USER_HEADER = 'tandem-user';

/** The most entries or events in one answer. */
export const PAGE_LIMIT = 1000;

/** What only some kinds of pipeline have. */
export interface PipelineDetails {
  readonly consuming?: ConsumingStatus;
  readonly publishing?: PublishingStatus;
  readonly receiving?: ReceivingStatus;
}

export interface PipelineStatus extends CommonStatus, PipelineDetails {}

/** Something that needs a person. */
export interface Alert extends Problem {
  /** Or a feed, or a parity check. */
  readonly pipeline: string;
}

export interface RemovedPipeline {
  readonly name: string;
  readonly dlq_open: number;
}

/** `GET /v1/status` */
export interface AgentStatus {
  readonly version: string;
  readonly pid: number;
  /** The config file's absolute path. */
  readonly config: string;
  readonly uptime_ms: number;
  /** Empty when nobody is needed. */
  readonly alerts: readonly Alert[];
  readonly pipelines: readonly PipelineStatus[];
  /** Pipelines that have state but are not in the config. Left out if there are none. */
  readonly removed?: readonly RemovedPipeline[] | undefined;
  readonly shipping?: ShippingStatus | undefined;
  readonly parity?: ParityStatus | undefined;
}

/** `GET /v1/events?after_id&limit` gives an array of these, oldest first. */
export interface AgentEvent {
  readonly id: number;
  readonly time_ms: number;
  readonly pipeline: string | null;
  /** Null for what the agent did by itself. */
  readonly user: string | null;
  readonly message: string;
}

/** `GET /v1/stream?after_id` sends these as server-sent events. The first is a status. */
export type StreamMessage =
  { readonly type: 'status'; readonly status: AgentStatus } | { readonly type: 'event'; readonly event: AgentEvent };

export interface DlqQuery {
  readonly pipeline?: string | undefined;
  readonly table?: string | undefined;
  readonly reason?: string | undefined;
  readonly after_id?: number | undefined;
  readonly limit?: number | undefined;
}

/** `GET /v1/dlq` with a `DlqQuery` gives an array of these, by rising id. */
export interface DlqItem {
  readonly id: number;
  readonly pipeline: string;
  readonly table: string;
  readonly key: Readonly<Record<string, string | null>>;
  readonly reason: string;
  readonly error: string | null;
  readonly opened_ms: number;
}

/** `POST /v1/pipelines/NAME/pause`, `resume`, `resync` (with `{ table }`) and `wait`. */
export interface ActionResult {
  readonly pipeline: string;
  readonly message: string;
}

/** `POST /v1/pipelines/NAME/forget` */
export interface ForgetRequest {
  readonly dry_run?: boolean | undefined;
  /** Removes only the state, and connects to no database. */
  readonly keep_claims?: boolean | undefined;
  /** For the removed pipeline's targets. It is not stored. */
  readonly password?: string | undefined;
}

export interface ForgetResult extends ActionResult {
  readonly dlq_entries: number;
  readonly claims: number;
}

/** `POST /v1/reload`: pipeline names, by what became of them. */
export interface ReloadResult {
  readonly added: readonly string[];
  readonly restarted: readonly string[];
  readonly removed: readonly string[];
  readonly unchanged: readonly string[];
}

/** The body of every failure. Status 409 means that the request was understood and the answer is no. */
export interface ErrorBody {
  readonly error: Problem;
}
