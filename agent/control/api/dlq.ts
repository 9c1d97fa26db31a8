import type {
  DlqAction,
  DlqActionOptions,
  DlqBatch,
  DlqDetail,
  DlqFilter,
  DlqGroup,
  DlqOutcome,
  DlqPage,
  DlqPageQuery,
  DlqRecord,
  DlqScope,
  DlqSelection,
} from '../../../src/model/status/dlq.ts';
import type { ActionResult } from '../../../src/model/status/pipeline.ts';
import { type ControlClient, pipelinePath, queryString } from '../client.ts';

export * from '../../../src/model/status/dlq.ts';

/** The most ids in one selection. */
export const ID_LIMIT = 10_000;
export const SEARCH_LIMIT = 200;
export const NOTE_LIMIT = 1000;

export type RepairAction = 'on' | 'off' | 'approve';

export const isUnresolved = ({ outcome }: DlqOutcome) => outcome === 'failed' || outcome === 'left';

/** Open entries by cause, the largest group first. */
export const dlqGroups = (client: ControlClient, filter: Omit<DlqFilter, 'search'>, signal?: AbortSignal) =>
  client.get<DlqGroup[]>(`/dlq/groups${queryString(filter)}`, signal);

export const dlqPage = (client: ControlClient, query: DlqPageQuery, signal?: AbortSignal) =>
  client.get<DlqPage>(`/dlq/page${queryString(query)}`, signal);

/** As `dlqPage`, with rows and history, and at most 100 entries. */
export const dlqRecords = (client: ControlClient, query: DlqPageQuery, signal?: AbortSignal) =>
  client.get<DlqPage<DlqRecord>>(`/dlq/records${queryString(query)}`, signal);

/** Reads only the agent's state. Fails with `entry_unknown` once the entry is gone. */
export const dlqRecord = (client: ControlClient, id: number, signal?: AbortSignal) =>
  client.get<DlqRecord>(`/dlq/${id}/record`, signal);

/** Reads the row from both servers, for at most 3 s. Fails with `entry_unknown` once the entry is gone. */
export const dlqDetail = (client: ControlClient, id: number, signal?: AbortSignal) =>
  client.get<DlqDetail>(`/dlq/${id}`, signal);

/** Counts what the action would do to the selection, and changes nothing. */
export const dlqScope = (client: ControlClient, action: DlqAction, selection: DlqSelection, signal?: AbortSignal) =>
  client.post<DlqScope>(`/dlq/${action}/scope`, selection, signal);

/** Yields each batch's outcomes. The next batch starts only when the caller asks for it. */
export async function* workDlq(
  client: ControlClient,
  action: DlqAction,
  request: DlqSelection & DlqActionOptions,
  signal?: AbortSignal,
): AsyncGenerator<readonly DlqOutcome[]> {
  using series = client.series();
  let next: DlqBatch['next'] = null;
  do {
    const batch: DlqBatch = await client.post(`/dlq/${action}`, { ...request, ...next }, signal, undefined, series);
    if (batch.outcomes.length > 0) yield batch.outcomes;
    next = batch.next;
  } while (next);
}

export const repairAction = (client: ControlClient, pipeline: string, action: RepairAction) =>
  client.post<ActionResult>(pipelinePath(pipeline, `repair/${action}`), {});
