import type { LogBatch } from '../../model/change.ts';
import { type Fault, isFault } from '../../model/fault.ts';
import type { CheckStatus } from '../../model/status/pipeline.ts';
import { together } from '../../runtime/waiting.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';
import { abandonCheckCursor, checkDocument, clearUnverified } from '../core/check-record.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { CheckPass, type PassDeps } from './check-pass.ts';
import { SettleTimes, suggestedDelayMs } from './settle-times.ts';

interface DelayedCheckDeps extends PassDeps, Pick<RunDeps, 'record'> {
  readonly requestSweep: () => void;
}

const GAP_PAUSE_MS = 1000;

/** Reads the source's log a second time, `delay` behind, and compares each change with the target. */
export class DelayedCheck {
  readonly #deps: DelayedCheckDeps;
  readonly #settleTimes: SettleTimes;
  #pass: CheckPass | null = null;
  /** A server id clash lasts for the whole run, because reading again would disconnect the other reader again. */
  #clash: Fault | null = null;

  constructor(deps: DelayedCheckDeps) {
    this.#deps = deps;
    this.#settleTimes = new SettleTimes(deps);
  }

  get behindMs(): number {
    return this.#pass?.behindMs ?? 0;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { settings, store } = this.#deps;
    if (this.#clash) throw this.#clash;
    if (settings.verify.enabled)
      return together(signal, [(own) => this.#follow(own), (own) => this.#settleTimes.run(own)]);
    clearUnverified(this.#deps);
    if (checkDocument(store).value.cursor !== null) checkDocument(store).update({ cursor: null });
  }

  noteFresh(batch: LogBatch): void {
    this.#settleTimes.noteFresh(batch);
  }

  async #follow(signal: AbortSignal): Promise<never> {
    const { store, runtime } = this.#deps;
    for (;;) {
      const from = checkDocument(store).value.cursor ?? this.#startAtCheckpoint();
      this.#pass = new CheckPass(this.#deps, from, this.#settleTimes);
      try {
        await this.#pass.run(signal);
      } catch (error) {
        if (isFault(error, 'fatal') && error.code === 'server_id_clash') this.#clash = error;
        if (signal.aborted || !isFault(error, 'gap')) throw error;
        if (error.code === 'event_damaged')
          runtime.log.warn({ code: error.code, next: 'Run `tandem verify`.' }, error.message);
        // If the gap is at the checkpoint, the stream has it too, and the stream reports it.
        do await runtime.sleep(GAP_PAUSE_MS, signal);
        while (store.record.checkpoint === checkDocument(store).value.cursor);
        abandonCheckCursor(store);
      }
    }
  }

  #startAtCheckpoint(): string {
    const { store, runtime, requestSweep, record } = this.#deps;
    const document = checkDocument(store);
    const cursor = store.record.checkpoint;
    if (cursor === null) throw new Error('the delayed check has no position to start from');
    if (document.value.owesSweep) {
      const message =
        'The log that the delayed check had yet to read is gone. It goes on from the checkpoint, and a sweep covers the rest.';
      requestSweep();
      runtime.log.warn({ code: 'check_gap' }, message);
      record(message);
    }
    clearUnverified(this.#deps);
    document.update({ cursor, owesSweep: false });
    return cursor;
  }
}

export function checkStatus(
  { settings, store, tally }: Pick<RunDeps, 'settings' | 'store' | 'tally'>,
  running: DelayedCheck | null,
): CheckStatus {
  const { matched, mismatched, inconclusive } = tally;
  const { enabled, delayMs } = settings.verify;
  return {
    enabled,
    delay_ms: delayMs,
    behind_ms: running?.behindMs ?? 0,
    matched,
    mismatched,
    inconclusive,
    unverified: checkDocument(store).value.unverified.reduce((sum, [, changes]) => sum + changes, 0),
    suggested_delay_ms: enabled ? suggestedDelayMs(store) : null,
  };
}

/** How many rows of the table the delayed check has found right or wrong since the table entered its stage. */
export function checkedRows(store: PipelineStore, table: string): number {
  const count = checkDocument(store).value.checked.find(([name]) => name === table)?.[1];
  return count && count.stageSinceMs === store.tables.get(table)?.stageSinceMs ? count.rows : 0;
}
