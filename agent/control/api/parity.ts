import type { ExactOffsets, GroupMove } from '../../../src/messages/groups/group-move.ts';
import {
  type Counts,
  type Details,
  FINDING_KINDS,
  type FieldGroup,
  type MessageSample,
} from '../../../src/messages/parity/report.ts';
import { formatCount } from '../../text/quantities.ts';
import type { ActionResult, Problem } from '../api.ts';
import type { ControlClient } from '../client.ts';

export type { GroupMove, MoveVerdict } from '../../../src/messages/groups/group-move.ts';
export * from '../../../src/messages/parity/report.ts';

export const USUAL_SAMPLES = 100;
/** For an answer that needs messages from both clusters. */
const READING_MS = 300_000;

export interface SideStatus {
  /** Safe to show. */
  readonly url: string;
  /** Offsets that Tandem has yet to read. */
  readonly unread: number;
  /** Messages whose partner has not come, and is not overdue. */
  readonly waiting: number;
}

/** The counts are those since the last reset. */
export interface CheckStatus extends Readonly<Counts> {
  readonly name: string;
  /** `retrying` mends itself once the cause is gone. */
  readonly state: 'starting' | 'catching_up' | 'following' | 'retrying' | 'finished';
  readonly problem: Problem | null;
  readonly old: SideStatus;
  readonly new: SideStatus;
  readonly window_ms: number;
  readonly reset_ms: number | null;
  readonly compared_per_s: number;
  /** Null when consumer groups are not watched. */
  readonly consumers: { readonly active_on_both: readonly string[]; readonly problem: Problem | null } | null;
}

export interface ParityStatus {
  readonly checks: readonly CheckStatus[];
}

/** `GET /v1/parity/NAME?samples` */
export interface ParityReport extends CheckStatus, Details {}

/** `GET /v1/parity/NAME/consumers?max_age_ms`. A report no older than that is given again. */
export interface ConsumerReport {
  readonly name: string;
  readonly old: string;
  readonly new: string;
  /** When its reading began. */
  readonly taken_ms: number;
  readonly groups: readonly GroupMove[];
}

/** `GET /v1/parity/NAME/offsets?group`. `topic` is the mirror's. */
export type OffsetsReport = { readonly group: string; readonly topic: string } & ExactOffsets;

/** `3 missing, 1 out of order` */
export const describeFindings = (counts: Readonly<Counts>): string =>
  FINDING_KINDS.filter((kind) => counts[kind] > 0)
    .map((kind) => `${formatCount(counts[kind])} ${kind.replaceAll('_', ' ')}`)
    .join(', ');

export const sampleText = ({ id, side, partition, offset, detail }: MessageSample): string =>
  `${id === null ? '' : `${id} `}at ${side} ${partition}:${offset}${detail === null ? '' : `: ${detail}`}`;

export const valuesText = ({ kind }: FieldGroup, sample: FieldGroup['samples'][number]): string =>
  kind === 'exposed' ? 'it does not match its pattern' : `${sample.old ?? 'absent'} → ${sample.new ?? 'absent'}`;

/** What a group's count is out of. Patterns are tried on every new message, paired or not. */
export const totalFor = ({ kind }: FieldGroup, counts: Readonly<Counts>): number =>
  kind === 'exposed' ? counts.new_messages : counts.compared;

const checkPath = (name: string) => `/parity/${encodeURIComponent(name)}`;

export const parityReport = (client: ControlClient, name: string, samples: number, signal?: AbortSignal) =>
  client.get<ParityReport>(`${checkPath(name)}?samples=${samples}`, signal);

export const consumerReport = (client: ControlClient, name: string, maxAgeMs: number, signal?: AbortSignal) =>
  client.get<ConsumerReport>(`${checkPath(name)}/consumers?max_age_ms=${maxAgeMs}`, signal, READING_MS);

export const offsetsReport = (client: ControlClient, name: string, group: string, signal?: AbortSignal) =>
  client.get<OffsetsReport>(`${checkPath(name)}/offsets?${new URLSearchParams({ group })}`, signal, READING_MS);

/** `POST /v1/parity/NAME/reset` clears the counts and findings. `restart` also reads both topics again. */
export const clearParity = (client: ControlClient, name: string, how: 'reset' | 'restart', signal?: AbortSignal) =>
  client.post<ActionResult>(`${checkPath(name)}/${how}`, {}, signal);
