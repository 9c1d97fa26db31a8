import type { LogBatch } from '../change/change-log.ts';
import type { PipelineInputs } from '../replicate/assemble.ts';
import type { CheckStatus } from '../replicate/status.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';

export class DelayedCheck {
  constructor(_parts: object) {}
  async run(_signal: AbortSignal): Promise<void> {}
  noteFresh(_batch: LogBatch): void {}
}

export function checkStatus(
  { settings, tally }: Pick<PipelineInputs, 'settings' | 'store' | 'tally'>,
  _running: DelayedCheck | null,
): CheckStatus {
  const { matched, mismatched, inconclusive } = tally;
  return {
    enabled: settings.verify.enabled,
    delay_ms: settings.verify.delayMs,
    behind_ms: 0,
    matched,
    mismatched,
    inconclusive,
    unverified: 0,
    suggested_delay_ms: null,
  };
}

/** How many rows of the table the delayed check has found right or wrong since the table entered its stage. */
export function checkedRows(_store: PipelineStore, _table: string): number {
  return 0;
}
