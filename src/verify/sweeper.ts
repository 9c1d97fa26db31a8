import type { Key } from '../change/key.ts';
import type { SweepStatus } from '../replicate/status.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';

export class Sweeper {
  constructor(_parts: object) {}
  async run(_signal: AbortSignal): Promise<void> {}
  /** Starts a sweep of these tables, or of all, and does not wait for it. */
  request(_tables: readonly string[] | null): void {}
  /** One pass by hashes, unjudged: the keys whose rows differed when they were compared. `extra` is only on the target. */
  async *suspects(_table: string, _signal: AbortSignal): AsyncGenerator<{ key: Key; extra: boolean }[]> {}
}

export function sweepStatus(_store: PipelineStore, _running: Sweeper | null): SweepStatus {
  return { running: null, last: null };
}

export interface TableSweep {
  readonly startedMs: number;
  readonly endedMs: number;
  readonly rows: number;
  readonly differences: number;
}

/** The table's last finished sweep. */
export function lastSweep(_store: PipelineStore, _table: string): TableSweep | null {
  return null;
}
