import { z } from 'zod';
import type { Document, PipelineStore } from '../state/pipeline-store.ts';
import { differencesIn, type Findings, findings } from './sweep-result.ts';

const pass = z.object({
  startedMs: z.number(),
  /** A hash of the table's layout when `place` was saved. */
  layout: z.string(),
  /** Every suspect before it has been judged, and is counted in `found`. */
  place: z.object({
    leg: z.number(),
    after: z.array(z.string().nullable()).readonly().nullable(),
    allEqual: z.boolean(),
  }),
  found: findings,
});
export type Pass = z.infer<typeof pass>;

const tableRecord = z.object({
  /** A pass that has not begun yet has been asked for. */
  wanted: z.boolean().default(false),
  pass: pass.nullable().default(null),
  last: z.object({ startedMs: z.number(), endedMs: z.number(), found: findings }).nullable().default(null),
});

const summary = z.object({ endedMs: z.number(), rows: z.number(), differences: z.number(), uncompared: z.number() });

const sweepRecord = z.object({
  /** Those of the sweep in progress. A request that comes meanwhile joins it. */
  tables: z.array(z.string()).readonly().default([]),
  /** The next scheduled sweep is due one period after this. */
  scheduledMs: z.number().nullable().default(null),
  last: summary.nullable().default(null),
});

/** What is left to sweep and what was found, on disk. */
export class SweepLedger {
  readonly sweep: Document<z.infer<typeof sweepRecord>>;
  readonly #store: PipelineStore;

  constructor(store: PipelineStore) {
    this.#store = store;
    this.sweep = store.document('sweep', sweepRecord);
  }

  table(name: string): Document<z.infer<typeof tableRecord>> {
    return this.#store.document(`sweep/${name}`, tableRecord);
  }

  isPending(table: string): boolean {
    const { wanted, pass } = this.table(table).value;
    return wanted || pass !== null;
  }

  get pending(): string[] {
    return this.sweep.value.tables.filter((table) => this.isPending(table));
  }

  want(tables: readonly string[]): void {
    this.#store.transaction(() => {
      for (const table of tables) this.table(table).update({ wanted: true });
      this.sweep.update({ tables: [...new Set([...this.sweep.value.tables, ...tables])] });
    });
  }

  /** Ends the table's pass, and the sweep if that was its last. */
  finish(table: string, found: Findings, nowMs: number): void {
    this.#store.transaction(() => {
      const record = this.table(table);
      record.update({ pass: null, last: { startedMs: record.value.pass?.startedMs ?? nowMs, endedMs: nowMs, found } });
      if (this.pending.length > 0) return;
      const all = this.sweep.value.tables.flatMap((name) => this.table(name).value.last?.found ?? []);
      const total = (count: (some: Findings) => number) => all.reduce((sum, some) => sum + count(some), 0);
      const last = {
        endedMs: nowMs,
        rows: total(({ rows }) => rows),
        differences: total(differencesIn),
        uncompared: total(({ problem }) => (problem ? 1 : 0)),
      };
      this.sweep.update({ tables: [], last });
    });
  }

  cancel(): void {
    this.#store.transaction(() => {
      for (const table of this.pending) this.table(table).update({ wanted: false, pass: null });
      this.sweep.update({ tables: [] });
    });
  }
}
