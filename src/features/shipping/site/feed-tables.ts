import { filledProblem } from '../../../engine/core/table-fit.ts';
import { actingKeys } from '../../../engine/log-only/statement-plan.ts';
import type { Parts } from '../../../engine/pipeline/assemble.ts';
import type { Run, TargetSide } from '../../../engine/pipeline/pipeline-source.ts';
import type { LogBatch, SchemaChange, WholeChange } from '../../../model/change.ts';
import { Fault } from '../../../model/fault.ts';
import { type PipelineSettings, type Selection, selectTables } from '../../../model/settings.ts';
import type { ForeignKey, Schemas, TableSchema } from '../../../model/table.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import type { SiteDatabase } from '../../../ports/feed.ts';
import type { Runtime } from '../../../ports/runtime.ts';
import type { PipelineStore } from '../../../state/pipeline-store.ts';
import { siteRecordOf } from './records.ts';
import type { Refusals } from './refusals.ts';
import { missedCascades, passedOver } from './stale-causes.ts';
import type { StaleTables } from './stale-tables.ts';
import { DRAIN, tablesMadeBy } from './statements.ts';

interface SiteTarget extends TargetSide {
  readonly site: SiteDatabase;
}

/**
 * Tracks which of a site's tables belong to the feed: those that the feed has named. Any other table is local or
 * belongs to another feed, so the engine does not see it and no statement touches it.
 */
export class FeedTables {
  /** The target's catalog, limited to the feed's tables. */
  readonly catalog: Catalog;
  readonly #settings: PipelineSettings;
  readonly #selection: Selection;
  readonly #target: SiteTarget;
  readonly #store: PipelineStore;
  readonly #stale: StaleTables;
  readonly #cascades = new WeakMap<Schemas, Map<string, ForeignKey[]>>();
  #names: ReadonlySet<string>;
  #visible: {
    readonly from: Schemas;
    readonly names: ReadonlySet<string>;
    readonly aside: ReadonlySet<string>;
    readonly tables: Schemas;
  } | null = null;
  /** True if the target has a lease but the state is empty. The engine must then see all tables, to detect the loss. */
  #wasWrittenBefore = false;

  constructor(settings: PipelineSettings, target: SiteTarget, store: PipelineStore, stale: StaleTables) {
    this.#stale = stale;
    this.#settings = settings;
    this.#selection = selectTables(settings);
    this.#target = target;
    this.#store = store;
    this.#names = new Set(siteRecordOf(store).value.tables);
    this.#save(this.#names);
    for (const { table } of stale.all) if (!this.#selection.rulesFor(table)) stale.forget(table);
    for (const table of siteRecordOf(store).value.skipped)
      if (this.#selection.rulesFor(table)) stale.mark(table, passedOver(table), 'copy');
    const visibleTables = () => this.#visibleTables();
    this.catalog = {
      describe: async (only) => {
        if (store.record.sourceName === null) this.#wasWrittenBefore = await target.site.hasLease();
        await target.catalog.describe(only);
        return visibleTables();
      },
      get tables() {
        return visibleTables();
      },
      hasRows: (table) => target.catalog.hasRows(table),
      estimateRows: () => target.catalog.estimateRows(),
      identifiesRows: (table, columns) => target.catalog.identifiesRows(table, columns),
    };
  }

  get site(): SiteDatabase {
    return this.#target.site;
  }

  has(table: string): boolean {
    return this.#names.has(table);
  }

  /** Whether the table still cannot be imported, because it has local rows or the server refuses writes to it. */
  async isBlocked(table: string): Promise<boolean> {
    if (!this.has(table)) return (await this.filledByOthers([table], 'as last described')).length > 0;
    return (await this.site.probe(table)) !== null;
  }

  /** The table as the target has it, including the foreign keys that `catalog` may hide. */
  definitionOf(table: string): TableSchema | undefined {
    return this.#target.catalog.tables.get(table);
  }

  /**
   * Adopts a snapshot's list of tables, and returns the site's tables that have left the feed. A first snapshot refuses
   * to start if one of its tables already has rows.
   */
  async startSnapshot(tables: readonly string[], round: number): Promise<string[]> {
    const { name } = this.#settings;
    const takesOver = round > 0 && siteRecordOf(this.#store).value.ordered.by === 'operator';
    await this.#target.catalog.describe();
    const foreign = takesOver ? [] : await this.filledByOthers(tables, 'as last described');
    if (round === 0 && foreign.length > 0) {
      const problem = filledProblem(name, foreign, false);
      throw new Fault({ kind: 'fatal', ...problem, next: `${problem.next} Then run \`tandem resume PIPELINE\`.` });
    }
    const left = [...this.#names.difference(new Set(tables))];
    const ours = tables.filter((table) => !foreign.includes(table));
    const known = this.#names;
    this.#store.transaction(() => {
      const { skipped } = siteRecordOf(this.#store).value;
      const claims = (table: string) => takesOver || (round > 0 && known.has(table) && !skipped.includes(table));
      siteRecordOf(this.#store).update({ skipped: [] });
      this.#save(new Set(ours));
      for (const table of left) this.#store.forgetTable(table);
      for (const { table } of this.#stale.all) if (!tables.includes(table)) this.#stale.forget(table);
      for (const table of ours.filter(claims))
        if (this.#existsOnTarget(table)) this.#store.updateTable(table, { claimed: true });
    });
    return left.filter((table) => this.#target.catalog.tables.has(table));
  }

  /** Those of these tables that the feed has not named before, and that already have rows at the site. */
  async filledByOthers(tables: readonly string[], catalogAge?: 'as last described'): Promise<string[]> {
    const { catalog } = this.#target;
    const unknown = tables.filter((table) => !this.has(table));
    if (this.#settings.stage !== null || unknown.length === 0) return [];
    if (!catalogAge) await catalog.describe();
    const filled: string[] = [];
    for (const table of unknown) if (this.#existsOnTarget(table) && (await catalog.hasRows(table))) filled.push(table);
    return filled;
  }

  add(tables: readonly string[]): void {
    if (!tables.every((table) => this.has(table))) this.#save(this.#names.union(new Set(tables)));
  }

  /** Releases a stale table that has left the feed's `tables`. Returns false if the table is not stale. */
  leave(table: string): boolean {
    if (!this.#stale.get(table)) return false;
    this.#store.transaction(() => {
      for (const child of this.#stale.get(table)?.below ?? [])
        this.#stale.mark(child, missedCascades(child, table), 'copy');
      this.#stale.forget(table);
      this.#save(this.#names.difference(new Set([table])));
      this.#store.forgetTable(table);
    });
    return true;
  }

  /** Limits a statement to the feed's tables. A logged drop may name a table that is local to the site. */
  confine(change: SchemaChange): SchemaChange {
    const made = tablesMadeBy(change);
    const dropped = change.database === 'dropped' ? [...this.#names] : [];
    const effects = change.effects.filter(
      ({ action, table }) => action !== 'drop' || this.has(table) || made.includes(table),
    );
    return {
      ...change,
      effects: [...effects, ...dropped.map((table) => ({ action: 'drop' as const, table }))],
      database: change.database && 'altered',
    };
  }

  /** The selected tables that a cascade from this one can reach. */
  below(table: string, schemas: Schemas): string[] {
    const byParent =
      this.#cascades.get(schemas) ?? Map.groupBy(actingKeys(schemas, this.#selection), ({ parent }) => parent);
    this.#cascades.set(schemas, byParent);
    const reached = new Set([table]);
    for (const parent of reached) for (const { child } of byParent.get(parent) ?? []) reached.add(child);
    return [...reached].slice(1);
  }

  /** Records the dependents of set-aside tables now, because a foreign key may be gone before the copy arrives. */
  recordDependents(): void {
    for (const { table, isSetAside, below } of this.#stale.all) {
      const now = isSetAside ? this.below(table, this.#target.catalog.tables).filter((child) => this.has(child)) : [];
      if (now.some((child) => !below.includes(child)))
        this.#stale.update(table, { below: [...new Set([...below, ...now])] });
    }
  }

  /** A cascade through a stale table may change the wrong dependent rows, so those tables need a new copy too. */
  markUnsafeCascades(changes: readonly WholeChange[]): void {
    if (this.#stale.all.length === 0) return;
    const schemas = this.#visibleTables();
    const parents = new Set(
      changes.flatMap(({ shape, before, skipsCascades }) => (before && !skipsCascades ? shape.name : [])),
    );
    const reached = new Set([...parents].flatMap((parent) => this.below(parent, schemas)));
    for (const { table, waitsFor } of this.#stale.all) {
      if (!reached.has(table) || waitsFor !== 'copy') continue;
      for (const child of this.below(table, schemas)) this.#stale.mark(child, missedCascades(child, table), 'copy');
    }
  }

  /** After a statement, releases the tables that it removed. One that `schema: manual` keeps stays the feed's. */
  release({ effects }: SchemaChange): void {
    const gone = effects
      .flatMap((effect) => (effect.action === 'rename' ? effect.from : effect.action === 'drop' ? effect.table : []))
      .filter((table) => !this.#existsOnTarget(table));
    if (gone.length > 0) this.#save(this.#names.difference(new Set(gone)));
  }

  /** Records a table's copy. It makes up for any skipped rows, and the last hash verdict no longer applies. */
  copied(table: string): void {
    const record = siteRecordOf(this.#store);
    const { skipped, report } = record.value;
    if (report?.others.some((other) => other.table === table && other.verdict === 'mismatch')) {
      const unknown = { table, verdict: 'inconclusive', detail: 'it has been copied again since' } as const;
      const others = report.others.map((other) => (other.table === table ? unknown : other));
      const verdict = others.some((other) => other.verdict === 'mismatch') ? 'mismatch' : 'inconclusive';
      record.update({ report: { ...report, verdict, others } });
    }
    if (skipped.includes(table)) record.update({ skipped: skipped.filter((other) => other !== table) });
  }

  #save(names: ReadonlySet<string>): void {
    const record = siteRecordOf(this.#store);
    const unselected = [...names].filter((table) => !this.#selection.rulesFor(table));
    const skipped = [...new Set([...record.value.skipped, ...unselected])].filter((table) => names.has(table));
    record.update({ tables: [...names], skipped });
    this.#names = names;
  }

  #existsOnTarget(table: string): boolean {
    return this.#target.catalog.tables.has(table) && this.#selection.rulesFor(table) !== null;
  }

  #visibleTables(): Schemas {
    const [from, names, { aside }] = [this.#target.catalog.tables, this.#names, this.#stale];
    if (this.#wasWrittenBefore && this.#store.record.sourceName === null) return from;
    if (this.#visible?.from !== from || this.#visible.names !== names || this.#visible.aside !== aside) {
      // Hide the foreign keys of a set-aside table. Its rows are out of date, so no cascade may pass through them.
      const visible = (schema: TableSchema) => (aside.has(schema.name) ? { ...schema, foreignKeys: [] } : schema);
      const tables = [...from]
        .filter(([table]) => names.has(table))
        .map(([table, schema]) => [table, visible(schema)] as const);
      this.#visible = { from, names, aside, tables: new Map(tables) };
    }
    return this.#visible.tables;
  }
}

/** The most steps that one entry of a segment takes. Saved positions depend on it, so it must never change. */
export const STEPS_PER_ENTRY = 8;

/** The fields of a batch, and the step of its entry that is complete once the batch is saved. */
export type Step = readonly [step: number, batch: Partial<LogBatch>];

/** One pass over one entry of a segment. An entry is read again after a restart. */
export interface Visit {
  /** Identifies the entry. It is the same on every pass. */
  readonly at: string;
  /** The last step that is already saved, or below 1. Work after a step is repeated until the next step is saved. */
  readonly done: number;
}

export interface ImportDeps {
  readonly settings: PipelineSettings;
  readonly selection: Selection;
  readonly run: Run;
  readonly target: SiteTarget;
  /** The feed's tables on the target, by the source's names. */
  readonly tables: Catalog;
  readonly feedTables: FeedTables;
  readonly stale: StaleTables;
  readonly refusals: Refusals;
  /** The engine's components for the run that reads this import. */
  readonly engine: () => Parts;
  readonly runtime: Runtime;
  /** Records an event for operators. */
  readonly record: (message: string) => void;
}

/** Makes the engine apply and save everything so far. A step that is already saved is skipped. */
export function* drain({ done }: Visit, step: number): Generator<Step> {
  if (done < step) yield [step, { schemaChange: DRAIN }];
}
