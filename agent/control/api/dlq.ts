import type { DlqDetail, DlqEntry, DlqGroup, DlqOutcome, DlqRecord, DlqState } from '../../../src/recover/reports.ts';
import type { ActionResult } from '../api.ts';
import { type ControlClient, pipelinePath, queryString } from '../client.ts';

export * from '../../../src/recover/reports.ts';

/** The most ids in one selection. */
export const ID_LIMIT = 10_000;
export const SEARCH_LIMIT = 200;
export const NOTE_LIMIT = 1000;

export interface DlqFilter {
  readonly pipeline?: string | undefined;
  readonly table?: string | undefined;
  readonly reason?: string | undefined;
  /** Words that must all occur, in any letter case, in the pipeline, table, reason, error or `column=value` key. */
  readonly search?: string | undefined;
}

export interface DlqPageQuery extends DlqFilter {
  /** Default: `open`. */
  readonly state?: DlqState | undefined;
  readonly after_id?: number | undefined;
  readonly limit?: number | undefined;
}

export interface DlqPage<Entry = DlqEntry> {
  /** By rising id. */
  readonly entries: readonly Entry[];
  /** Null at the end. A search answers within moments, so its page may be short or empty and still have more. */
  readonly next_after_id: number | null;
  /** Under the filter, leaving the search aside. */
  readonly total: number;
}

/** Needs `ids`, `all` or a filter. Ids are narrowed by a filter that is given with them. */
export interface DlqSelection extends DlqFilter {
  readonly ids?: readonly number[] | undefined;
  readonly all?: boolean | undefined;
  /** From `DlqScope`: keeps out the entries that came after the operator was asked. */
  readonly through_id?: number | undefined;
}

export type DlqAction = 'replay' | 'discard' | 'restore';

/** What an action would cover, for a confirmation. */
export interface DlqScope {
  readonly entries: number;
  /** How many of those may have their row deleted from the target. */
  readonly deletes: number;
  /** Not among `entries`: `extra` rows that a replay leaves, as they are named neither by id nor by reason. */
  readonly left_alone: number;
  readonly through_id: number;
}

export interface DlqActionOptions {
  /** For replay and restore. */
  readonly dry_run?: boolean | undefined;
  /** For discard. */
  readonly note?: string | undefined;
  /** For restore: also over a row that has changed since its repair. */
  readonly force?: boolean | undefined;
}

/** `POST /v1/dlq/replay`, `discard` and `restore` do one batch. Send `next` with the same body for the next. */
export interface DlqBatch {
  readonly outcomes: readonly DlqOutcome[];
  readonly next: { readonly after_id: number; readonly through_id: number } | null;
}

export type RepairAction = 'on' | 'off' | 'approve';

/** Open entries by cause, the largest group first. */
export const dlqGroups = (client: ControlClient, filter: Omit<DlqFilter, 'search'>, signal?: AbortSignal) =>
  client.get<DlqGroup[]>(`/dlq/groups${queryString(filter)}`, signal);

export const dlqPage = (client: ControlClient, query: DlqPageQuery, signal?: AbortSignal) =>
  client.get<DlqPage>(`/dlq/page${queryString(query)}`, signal);

/** As `dlqPage`, with rows and history, and at most 100 entries. */
export const dlqRecords = (client: ControlClient, query: DlqPageQuery, signal?: AbortSignal) =>
  client.get<DlqPage<DlqRecord>>(`/dlq/records${queryString(query)}`, signal);

/** Asks no server. Fails with `entry_unknown` once the entry is gone. */
export const dlqRecord = (client: ControlClient, id: number, signal?: AbortSignal) =>
  client.get<DlqRecord>(`/dlq/${id}/record`, signal);

/** Reads the row from both servers, for at most 3 s. Fails with `entry_unknown` once the entry is gone. */
export const dlqDetail = (client: ControlClient, id: number, signal?: AbortSignal) =>
  client.get<DlqDetail>(`/dlq/${id}`, signal);

/** Changes nothing. */
export const dlqScope = (client: ControlClient, action: DlqAction, selection: DlqSelection, signal?: AbortSignal) =>
  client.post<DlqScope>(`/dlq/${action}/scope`, selection, signal);

/** Gives each batch's outcomes. The work goes on only while they are taken. */
export async function* workDlq(
  client: ControlClient,
  action: DlqAction,
  request: DlqSelection & DlqActionOptions,
  signal?: AbortSignal,
): AsyncGenerator<readonly DlqOutcome[]> {
  let next: DlqBatch['next'] = null;
  do {
    const batch: DlqBatch = await client.post(`/dlq/${action}`, { ...request, ...next }, signal);
    if (batch.outcomes.length > 0) yield batch.outcomes;
    next = batch.next;
  } while (next);
}

export const steerRepair = (client: ControlClient, pipeline: string, action: RepairAction, signal?: AbortSignal) =>
  client.post<ActionResult>(pipelinePath(pipeline, `repair/${action}`), {}, signal);
