import type { Lanes } from '../replicate/lanes.ts';
import { type CountedCause, UNRESOLVED, waitsForOperator } from '../state/dlq-causes.ts';
import type { Entry } from '../state/dlq-entries.ts';
import type { Judge } from '../verify/judge.ts';
import { Brake, type BrakeParts } from './brake.ts';
import type { Mender } from './mender.ts';
import { writeRefusal, wroteRow } from './outcomes.ts';
import { repairsAutomatically } from './repair-record.ts';
import type { DlqOutcome } from './reports.ts';

export interface AutomaticRepairParts extends BrakeParts {
  readonly judge: Judge;
  readonly lanes: Lanes;
}

export const BATCH_ENTRIES = 200;
/** Each row that is refused again costs its lane several round trips. */
const REJECTED_BATCH_ENTRIES = 50;
const TICK_MS = 500;
/** Rest, as a multiple of the time worked. */
const REST = { whileIdle: 0.25, whileStreaming: 4, afterFailing: 20 };
const LONGEST_REST_MS = 5000;
const RECORD_EVERY_MS = 60_000;

/** Repairs the entries that are due. Those that it may not write are looked at slowly, and cleared if they match. */
export class AutomaticRepair {
  readonly #parts: AutomaticRepairParts;
  readonly #mender: Mender;
  readonly #brake: Brake;
  /** By cause id: when to turn to it again, and how far the look has come. */
  #turns = new Map<number, { repairMs: number; lookMs: number; lookedAtId: number; weighedEntries: number }>();
  readonly #unrecorded = new Map<string, number>();
  #recordedMs = -Infinity;

  constructor(parts: AutomaticRepairParts, mender: Mender) {
    this.#parts = parts;
    this.#mender = mender;
    this.#brake = new Brake(parts);
  }

  async run(signal: AbortSignal): Promise<never> {
    const { runtime, ports } = this.#parts;
    const { sources, target } = ports.check.breakers;
    for (;;) {
      const isCutOff = [...sources, target].some(({ isOpen }) => isOpen);
      if (isCutOff || !(await this.#round(signal))) await runtime.sleep(TICK_MS, signal);
    }
  }

  async allows(table: string): Promise<boolean> {
    return this.#isOn(table) && this.#brake.allows(table);
  }

  async repair(table: string, entries: readonly Entry[], signal: AbortSignal): Promise<DlqOutcome[]> {
    const order = { mode: 'automatic', user: null, removesExtra: false } as const;
    const outcomes = await this.#mender.mend(table, entries, order, signal);
    const written = outcomes.filter(wroteRow).map(({ id }) => id);
    const compared = new Set(entries.filter(({ reason }) => reason !== 'rejected').map(({ id }) => id));
    this.#brake.noteRewritten(
      table,
      written.filter((id) => compared.has(id)),
    );
    if (written.length > 0) this.#unrecorded.set(table, (this.#unrecorded.get(table) ?? 0) + written.length);
    return outcomes;
  }

  /** A batch of each cause in turn. Says whether any was repaired. */
  async #round(signal: AbortSignal): Promise<boolean> {
    const { dlq, settings, shard, judge, runtime, lanes } = this.#parts;
    this.#brake.releaseIdle();
    this.#record();
    const causes = dlq.causes.find({ standings: UNRESOLVED, pipeline: settings.name, shard: shard.index });
    const first = { repairMs: 0, lookMs: runtime.nowMs() + settings.repair.afterMs, lookedAtId: 0, weighedEntries: 0 };
    this.#turns = new Map(causes.map(({ id }) => [id, this.#turns.get(id) ?? { ...first }]));
    let hasRepaired = false;
    for (const cause of causes) {
      const { id, table } = cause;
      const turn = this.#turns.get(id);
      if (!turn || cause.reason === 'unverified' || !judge.comparable(table)) continue;
      const [startMs, writtenBefore] = [runtime.nowMs(), lanes.writtenCount];
      const waits = waitsForOperator(cause);
      if (waits && this.#isOn(table) && turn.weighedEntries !== cause.entries) {
        await this.#brake.allows(table);
        turn.weighedEntries = cause.entries;
      }
      if (waits || !this.#isOn(table)) {
        if (turn.lookMs > startMs) continue;
        turn.lookMs = startMs + Math.max(settings.repair.afterMs, TICK_MS);
        turn.lookedAtId = await this.#look(cause, turn.lookedAtId, signal);
        if (turn.lookedAtId > 0) turn.lookMs = runtime.nowMs() + 2 * TICK_MS;
      } else {
        const size = cause.reason === 'rejected' ? REJECTED_BATCH_ENTRIES : BATCH_ENTRIES;
        if (turn.repairMs > startMs || dlq.entries.due(id, 1).length === 0 || !(await this.allows(table))) continue;
        const outcomes = await this.repair(table, dlq.entries.due(id, size), signal);
        if (outcomes.every(({ outcome }) => outcome === 'failed'))
          turn.repairMs = runtime.nowMs() + Math.min(LONGEST_REST_MS, (runtime.nowMs() - startMs) * REST.afterFailing);
        hasRepaired = true;
      }
      const isStreaming = lanes.queuedBytes > 0 || lanes.writtenCount > writtenBefore;
      const restMs = (runtime.nowMs() - startMs) * (isStreaming ? REST.whileStreaming : REST.whileIdle);
      await runtime.sleep(Math.min(LONGEST_REST_MS, Math.max(1, restMs)), signal);
    }
    return hasRepaired;
  }

  /** Gives the id to go on from, or 0 at the end. */
  async #look(cause: CountedCause, afterId: number, signal: AbortSignal): Promise<number> {
    const { dlq } = this.#parts;
    const { ids, nextAfterId } = dlq.pages.page([cause], { afterId, limit: BATCH_ENTRIES });
    const order = { mode: 'look', user: null, removesExtra: false } as const;
    await this.#mender.mend(cause.table, dlq.entries.byIds(ids), order, signal);
    return nextAfterId ?? 0;
  }

  #isOn(table: string): boolean {
    const { settings, store, tables } = this.#parts;
    const isWanted = repairsAutomatically(settings, store) && !store.record.paused;
    return isWanted && !this.#brake.isOn(table) && writeRefusal(tables, table) === null;
  }

  #record(): void {
    const { runtime, record } = this.#parts;
    if (this.#unrecorded.size === 0 || runtime.nowMs() < this.#recordedMs + RECORD_EVERY_MS) return;
    const counts = [...this.#unrecorded].map(([table, rows]) => `${rows} in ${table}`);
    const rest = counts.length > 5 ? `, and some in ${counts.length - 5} more tables` : '';
    const message = `Repaired rows: ${counts.slice(0, 5).join(', ')}${rest}.`;
    runtime.log.info({}, message);
    record(message);
    this.#unrecorded.clear();
    this.#recordedMs = runtime.nowMs();
  }
}
