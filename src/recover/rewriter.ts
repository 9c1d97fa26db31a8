import { isDeepStrictEqual } from 'node:util';
import { Fault } from '../change/fault.ts';
import { Gate } from '../change/gate.ts';
import { keyId } from '../change/key.ts';
import type { Write } from '../change/sink.ts';
import { type KeyedShape, pick } from '../change/table.ts';
import type { Row } from '../change/value.ts';
import type { RefreshKeys } from '../refresh/refresh-keys.ts';
import type { Ports } from '../replicate/ports.ts';
import type { Tables } from '../replicate/tables.ts';
import { CURRENT, isUnresolved } from '../state/dlq-causes.ts';
import type { Entry } from '../state/dlq-entries.ts';
import { changeOf, type KeptRow, type RowChange } from '../state/dlq-kept.ts';
import type { DlqStore } from '../state/dlq-store.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import { Comparison } from '../verify/comparison.ts';
import { outcomeOf, writeRefusal } from './outcomes.ts';
import type { Parking } from './parking.ts';
import type { DlqOutcome } from './reports.ts';
import { showRow } from './show-row.ts';
import { readWhole, traceOf, wholeLayout, wholeShape } from './whole-rows.ts';

export interface RewriterParts {
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly dlq: DlqStore;
  readonly tables: Tables;
  readonly parking: Parking;
  readonly refreshKeys: RefreshKeys;
}

export interface Rewrite {
  readonly entry: Entry;
  readonly mayDelete: boolean;
}

interface Job {
  /** By key id, as is `changes`. */
  readonly rewrites: ReadonlyMap<string, Rewrite>;
  readonly user: string | null;
  readonly changes: Map<string, RowChange>;
  readonly keptIds: Set<number>;
}

/** Refreshes entries' rows. No row is overwritten before it is kept, and none is deleted without leave. */
export class Rewriter {
  readonly #parts: RewriterParts;
  /** A job that fails drops the rows that it kept, which must not be another job's. */
  readonly #turns = new Gate();

  constructor(parts: RewriterParts) {
    this.#parts = parts;
  }

  async rewrite(table: string, rewrites: readonly Rewrite[], user: string | null, signal: AbortSignal) {
    const outcomes: DlqOutcome[] = [];
    for (const [isFromLog, some] of Map.groupBy(rewrites, ({ entry }) => entry.reason === 'rejected')) {
      const byKey = new Map(some.map((rewrite) => [rewrite.entry.keyId, rewrite]));
      const job: Job = { rewrites: byKey, user, changes: new Map(), keptIds: new Set() };
      outcomes.push(...(await this.#turns.exclusive(() => this.#run(table, job, isFromLog, signal))));
    }
    return outcomes;
  }

  async #run(table: string, job: Job, isFromLog: boolean, signal: AbortSignal): Promise<DlqOutcome[]> {
    const { tables, dlq, refreshKeys } = this.#parts;
    const entries = [...job.rewrites.values()].map(({ entry }) => entry);
    const shape = tables.current(table);
    const review = (writes: readonly Write[]) => this.#review(job, writes);
    const keys = entries.map(({ key }) => key);
    // A dependent that is wrong has an entry of its own, which keeps its row and may wait for an operator.
    const results =
      shape && (await refreshKeys(shape, keys, { mark: true, review, sparesDependents: !isFromLog }, signal));
    const unwritten = dlq.entries.byIds([...job.keptIds]).filter(isUnresolved);
    dlq.transaction(() => {
      for (const { id } of unwritten) dlq.kept.drop(id);
    });
    const stays = dlq.entries.byIds(entries.map(({ id }) => id)).filter(isUnresolved);
    const staying = new Set(stays.map(({ id }) => id));
    return entries.map((entry) => {
      const result = results?.get(entry.keyId) ?? 'skipped';
      if (result instanceof Fault) return outcomeOf(entry, 'failed', result.message);
      if (result !== 'skipped') return outcomeOf(entry, job.changes.get(entry.keyId) ?? 'matched');
      if (!staying.has(entry.id)) return outcomeOf(entry, 'gone');
      return outcomeOf(entry, 'failed', writeRefusal(tables, table) ?? 'The row changed meanwhile.');
    });
  }

  /** Runs in the lane. After a clash it also sees the rows that hold the unique values, which nobody has named. */
  async #review(job: Job, writes: readonly Write[]): Promise<Write[]> {
    const { ports, store, tables, parking, dlq } = this.#parts;
    const shape = writes[0]?.shape;
    const schema = shape && ports.target.catalog.tables.get(shape.name);
    if (!shape || !schema) return [];
    const comparison = new Comparison(shape, store.tables.get(shape.name)?.columns ?? []);
    const layout = wholeLayout(shape, schema);
    const keys = writes.map(({ key }) => key);
    const compared = await comparison.readTarget(ports.target.rows, keys);
    const whole = await readWhole(ports.target.rows, wholeShape(shape, layout), keys);
    const respelt = await this.#respelt(job, writes);
    if (writeRefusal(tables, shape.name)) return [];

    const current = parking.entries(shape.name, keys, CURRENT);
    const known = Map.groupBy(current, (entry) => entry.keyId);
    return dlq.transaction(() =>
      writes.filter(({ key, row }) => {
        const id = keyId(key);
        const stored = compared.get(id);
        if (comparison.agrees(row, stored)) return true;
        const open = known.get(id)?.find(isUnresolved);
        if (!mayWrite(job.rewrites.get(id), open, known.get(id) ?? [], row === null && !respelt.has(id))) return false;
        const cells = row && comparison.cells(row);
        const wrote = cells && traceOf(comparison.shape, cells);
        const kept = { layout, row: whole.get(id) ?? null, wrote, user: job.user };
        const entry = this.#entryFor(open, kept) ?? this.#open(comparison.shape, cells, stored);
        if (!entry) return false;
        dlq.kept.put(entry.id, kept);
        job.keptIds.add(entry.id);
        job.changes.set(id, changeOf(kept));
        return true;
      }),
    );
  }

  /** Holders whose key the target calls equal to a named row's, such as 'A' for 'a'. They are that row, altered. */
  async #respelt({ rewrites }: Job, writes: readonly Write[]): Promise<Set<string>> {
    const named = writes.filter(({ key, row }) => row && rewrites.has(keyId(key)));
    const shape = named[0]?.shape;
    if (!shape || writes.every(({ row }) => row)) return new Set();
    const match = { columns: pick(shape.columns, shape.key), tuples: named.map(({ key }) => key) };
    return new Set((await this.#parts.ports.target.rows.keysAfter(shape, null, named.length, match)).map(keyId));
  }

  /** An entry keeps one row. If it has another, then a repair that was cut short did write, and the entry is done. */
  #entryFor(open: Entry | undefined, kept: KeptRow): Entry | undefined {
    const earlier = open && this.#parts.dlq.kept.get(open.id);
    if (!open || !earlier || isDeepStrictEqual(earlier.row, kept.row)) return open;
    this.#parts.parking.close([open]);
    return undefined;
  }

  #open({ name, columns, key: keyIndexes }: KeyedShape, source: Row | null, target: Row | undefined) {
    const key = pick(source ?? target ?? [], keyIndexes);
    const reason = !source ? 'extra' : target ? 'different' : 'missing';
    const rows = { source: source && showRow(columns, source), target: target ? showRow(columns, target) : null };
    const shownKey = showRow(pick(columns, keyIndexes), key);
    this.#parts.parking.raise(name, [{ key, shownKey, reason, detail: 'plain', error: null, rows }]);
    return this.#parts.parking.entries(name, [key])[0];
  }
}

function mayWrite(named: Rewrite | undefined, open: Entry | undefined, all: readonly Entry[], deletes: boolean) {
  if (named) return open?.id === named.entry.id && (!deletes || named.mayDelete);
  // An operator has chosen to have this holder as it is.
  if (!all.every(isUnresolved)) return false;
  return !deletes || open?.detail === 'deleted';
}
