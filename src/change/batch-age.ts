import type { LogBatch } from './change-log.ts';

/** Whether the batch says only that the source is alive, and how far its log goes. */
export const isEmptyBatch = ({ changes, schemaChange, unloggedRows, resumable }: LogBatch): boolean =>
  resumable && changes.length === 0 && schemaChange === null && unloggedRows === null;

/** The age of a batch that has waited to be handed over. A heartbeat has none. */
export const ageAfter = (batch: LogBatch, waitedMs: number): number =>
  batch.ageMs === 0 && isEmptyBatch(batch) ? 0 : batch.ageMs + waitedMs;
