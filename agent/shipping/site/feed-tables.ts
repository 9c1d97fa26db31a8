import type { Catalog, Schemas } from '../../../src/change/catalog.ts';
import type { SchemaChange } from '../../../src/change/change-log.ts';
import { Fault } from '../../../src/change/fault.ts';
import { LEASE_TABLE, type Selection, selectTables } from '../../../src/change/selection.ts';
import type { PipelineSettings } from '../../../src/change/settings.ts';
import { ServerFault } from '../../../src/mysql/errors.ts';
import { quoteName, quoteText } from '../../../src/mysql/sql.ts';
import { filledProblem } from '../../../src/replicate/table-fit.ts';
import type { PipelineStore } from '../../../src/state/pipeline-store.ts';
import type { TargetSide } from '../../pipeline/origin.ts';
import { siteRecordOf } from './records.ts';

/**
 * Which of a site's tables are the feed's: those that it has named. Any other is the site's own, or another feed's, so
 * the engine does not see it and no statement reaches it.
 */
export class FeedTables {
  /** The target's catalog, with only those tables. */
  readonly catalog: Catalog;
  readonly #settings: PipelineSettings;
  readonly #selection: Selection;
  readonly #target: TargetSide;
  readonly #store: PipelineStore;
  #names: ReadonlySet<string>;
  #shown: { readonly from: Schemas; readonly names: ReadonlySet<string>; readonly tables: Schemas } | null = null;
  /** The engine must then see every table, to tell that the state is lost. */
  #wasWrittenBefore = false;

  constructor(settings: PipelineSettings, target: TargetSide, store: PipelineStore) {
    this.#settings = settings;
    this.#selection = selectTables(settings);
    this.#target = target;
    this.#store = store;
    this.#names = new Set(siteRecordOf(store).value.tables);
    this.#save(this.#names);
    const show = () => this.#show();
    this.catalog = {
      describe: async () => {
        if (store.record.sourceName === null) this.#wasWrittenBefore = await this.#hasLease();
        await target.catalog.describe();
        return show();
      },
      get tables() {
        return show();
      },
      hasRows: (table) => target.catalog.hasRows(table),
      estimateRows: () => target.catalog.estimateRows(),
      identifiesRows: (table, columns) => target.catalog.identifiesRows(table, columns),
    };
  }

  has(table: string): boolean {
    return this.#names.has(table);
  }

  /** Gives the site's tables that are the feed's no more. Only an operator's resync takes over a table that is filled. */
  async startSnapshot(tables: readonly string[], isResync: boolean): Promise<string[]> {
    const left = [...this.#names.difference(new Set(tables))];
    await (isResync ? this.#target.catalog.describe() : this.#refuseFilled(tables));
    this.#store.transaction(() => {
      siteRecordOf(this.#store).update({ skipped: [] });
      this.#save(new Set(tables));
      for (const table of left) this.#store.forgetTable(table);
      for (const table of isResync ? tables : [])
        if (this.#isHere(table)) this.#store.updateTable(table, { claimed: true });
    });
    return left.filter((table) => this.#target.catalog.tables.has(table));
  }

  async add(tables: readonly string[]): Promise<void> {
    if (tables.every((table) => this.has(table))) return;
    await this.#refuseFilled(tables);
    this.#save(this.#names.union(new Set(tables)));
  }

  /** `DROP TABLE IF EXISTS` is logged for any name, and the site's database holds more than the source's. */
  async confine(change: SchemaChange): Promise<SchemaChange> {
    const made = change.effects.filter(({ action }) => action === 'create' || action === 'rename');
    await this.add(made.map(({ table }) => table));
    const dropped = change.database === 'dropped' ? [...this.#names] : [];
    const effects = change.effects.filter(({ action, table }) => action !== 'drop' || this.has(table));
    return {
      ...change,
      effects: [...effects, ...dropped.map((table) => ({ action: 'drop' as const, table }))],
      database: change.database && 'altered',
    };
  }

  /** For after a statement has landed. A table that `schema: manual` keeps stays the feed's. */
  release({ effects }: SchemaChange): void {
    const gone = effects
      .flatMap((effect) => (effect.action === 'rename' ? effect.from : effect.action === 'drop' ? effect.table : []))
      .filter((table) => !this.#isHere(table));
    if (gone.length > 0) this.#save(this.#names.difference(new Set(gone)));
  }

  /** A copy holds all that was passed over. */
  copied(table: string): void {
    const record = siteRecordOf(this.#store);
    const { skipped } = record.value;
    if (skipped.includes(table)) record.update({ skipped: skipped.filter((other) => other !== table) });
  }

  #save(names: ReadonlySet<string>): void {
    const record = siteRecordOf(this.#store);
    const unselected = [...names].filter((table) => !this.#selection.rulesFor(table));
    const skipped = [...new Set([...record.value.skipped, ...unselected])].filter((table) => names.has(table));
    record.update({ tables: [...names], skipped });
    this.#names = names;
  }

  async #refuseFilled(tables: readonly string[]): Promise<void> {
    const { name, stage } = this.#settings;
    const { catalog } = this.#target;
    if (stage !== null) return;
    await catalog.describe();
    const filled: string[] = [];
    for (const table of tables)
      if (!this.has(table) && this.#isHere(table) && (await catalog.hasRows(table))) filled.push(table);
    if (filled.length === 0) return;
    const problem = filledProblem(name, filled, false);
    const next = `${problem.next} Then run \`tandem resume PIPELINE\`.`;
    throw new Fault({ kind: 'fatal', ...problem, next });
  }

  #isHere(table: string): boolean {
    return this.#target.catalog.tables.has(table) && this.#selection.rulesFor(table) !== null;
  }

  #show(): Schemas {
    const [from, names] = [this.#target.catalog.tables, this.#names];
    if (this.#wasWrittenBefore && this.#store.record.sourceName === null) return from;
    if (this.#shown?.from !== from || this.#shown.names !== names)
      this.#shown = { from, names, tables: new Map([...from].filter(([table]) => names.has(table))) };
    return this.#shown.tables;
  }

  #hasLease(): Promise<boolean> {
    const sql = `SELECT 1 FROM ${quoteName(LEASE_TABLE)} WHERE pipeline = _binary${quoteText(this.#settings.name)}`;
    return this.#target.pool
      .use((connection) => connection.rows(sql))
      .then(
        (rows) => rows.length > 0,
        (error) => (error instanceof ServerFault && error.kind !== 'transient' ? false : Promise.reject(error)),
      );
  }
}
