import type { Findings } from '../../../src/verify/sweep-result.ts';
import type { ActionResult, Problem } from '../api.ts';
import { type ControlClient, pipelinePath } from '../client.ts';

export interface TableReport extends Findings {
  readonly table: string;
  /** False in a stage that writes nothing. */
  readonly repairable: boolean;
  /** `incomplete`: the rows are equal only in the columns that are copied. */
  readonly result: 'equal' | 'different' | 'incomplete' | 'inconclusive' | 'not_compared';
  /** For each shard that lacks some of `uncompared_columns`, the statement that adds them. */
  readonly sql: readonly string[];
}

/** Over several shards, counts are summed. */
export interface VerifyReport {
  readonly pipeline: string;
  /** Whether every table was compared in every selected column, and nothing is left wrong or in doubt. */
  readonly equal: boolean;
  readonly rows: number;
  /** Rows that are still wrong. */
  readonly differences: number;
  readonly inconclusive: number;
  readonly repaired: number;
  readonly tables: readonly TableReport[];
  /** Tables in stage `off`, which are not swept. */
  readonly left_out: readonly string[];
  /** Why the pipeline, or one of its shards, could not be swept. */
  readonly problems: readonly Problem[];
  /** What the reader should know beside the result, such as that the stream is behind. */
  readonly notices: readonly Problem[];
}

export interface VerifyRequest {
  /** Null is every table. */
  readonly table: string | null;
  readonly repair: boolean;
}

/** Starts a sweep and does not wait for it. Its progress is in the pipeline's status. */
export function startSweep(
  client: ControlClient,
  pipeline: string,
  table: string | null,
  signal?: AbortSignal,
): Promise<ActionResult> {
  return client.post(pipelinePath(pipeline, 'sweep'), { table }, signal);
}

export function cancelSweep(client: ControlClient, pipeline: string, signal?: AbortSignal): Promise<ActionResult> {
  return client.post(pipelinePath(pipeline, 'sweep/cancel'), {}, signal);
}

/** Sweeps the tables as they are from now on, and answers when that is done. Only the signal limits it. */
export function verifyPipeline(
  client: ControlClient,
  pipeline: string,
  request: VerifyRequest,
  signal?: AbortSignal,
): Promise<VerifyReport> {
  return client.post(pipelinePath(pipeline, 'verify'), request, signal, 0);
}
