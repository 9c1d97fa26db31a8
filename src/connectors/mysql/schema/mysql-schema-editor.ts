import type { SchemaChange } from '../../../model/change.ts';
import { Fault, isFault } from '../../../model/fault.ts';
import type { Naming } from '../../../model/naming.ts';
import type { StampColumns } from '../../../model/settings.ts';
import { findColumn, type TargetOnlyContent } from '../../../model/table.ts';
import type { Catalog, Notice, TableEditor } from '../../../ports/catalog.ts';
import type { EditorRequest } from '../../../ports/target.ts';
import type { Connection, Pool } from '../client/connection.ts';
import { ServerFault } from '../client/errors.ts';
import { quoteName, quoteText } from '../client/sql.ts';
import { parseScript, render } from '../ddl/tokens.ts';
import { COLLATION_MISSING, Collations, databaseCollation } from './collations.ts';
import { type DefinitionNote, DefinitionRecord } from './definition-record.ts';
import { endSettledNotices, trackParts } from './definition-review.ts';
import { readExactDefinition } from './exact-definition.ts';
import { reasonOf } from './optional-parts.ts';
import { fingerprintOf, type Provenance } from './own-parts.ts';
import { addPlainIndexes, dropPlainIndexes, FEWEST_ROWS_TO_POSTPONE } from './plain-indexes.ts';
import { changedColumns, replayStatement } from './replay.ts';
import { loosened, looseningAlterations, type Supply } from './reshaping.ts';
import { isRefusal } from './scratch-table.ts';
import { TableBuilder } from './table-builder.ts';
import { partsOf, renamedDefinition, showDefinition, type TableDefinition } from './table-definition.ts';
import { openForDdl, poolForDdl } from './target-session.ts';
import { missingClauses, Translation, wantedDefinition } from './translation.ts';
import { readViews, writeViews } from './views.ts';

export interface EditorOptions extends EditorRequest {
  /** Holds the tables' rules too. */
  readonly naming: Naming;
  readonly target: Pool;
  readonly stamp: StampColumns;
}

interface SchemaEditorOptions extends EditorOptions {
  /** Schema changes are mirrored only when there is one source. */
  readonly sources: readonly [Pool, ...Pool[]];
  /** What merged sources have in common. Null for a single source. */
  readonly merged: Catalog | null;
}

type Key = readonly string[] | null;
type Make = (target: Connection, name: string, wanted: TableDefinition) => Promise<void>;

/** Creates and alters the target's tables to match a MySQL or MariaDB source. Callers use the source's names. */
export class MysqlSchemaEditor implements TableEditor {
  readonly #options: SchemaEditorOptions;
  readonly #builder: TableBuilder;
  readonly #record: DefinitionRecord;
  /** Thousands of tables may be created in a row, and a login for each would take as long as the table. */
  readonly #creating: Pool;
  /** The tables that this editor has created. Only they may lose an index for the first copy. */
  readonly #created = new Set<string>();
  /** The last statement's column changes, for the rebuild that follows if the target refuses that statement. */
  #unreplayed: ReturnType<typeof changedColumns> = null;

  constructor(options: SchemaEditorOptions) {
    this.#options = options;
    this.#creating = poolForDdl(options.target);
    this.#record = new DefinitionRecord(options.store);
    this.#builder = new TableBuilder(options.stamp, this.#record);
  }

  create(table: string, key: Key): Promise<boolean> {
    const make: Make = async (target, name, wanted) => {
      if (await this.#builder.create(target, name, wanted)) this.#created.add(table);
    };
    return this.#build(table, key, make, (work) =>
      this.#creating.use((target) => this.#options.fenced(() => work(target))),
    );
  }

  async dropIndexes(table: string, rows: number, note: (indexes: readonly string[]) => Promise<void>): Promise<void> {
    if (!this.#created.delete(table) || rows < FEWEST_ROWS_TO_POSTPONE) return;
    using target = await openForDdl(this.#options.target);
    await dropPlainIndexes(target, this.#targetName(table), note, this.#options.fenced);
  }

  async addIndexes(table: string, indexes: readonly string[]): Promise<void> {
    using target = await openForDdl(this.#options.target);
    await addPlainIndexes(target, this.#targetName(table), indexes, this.#options.fenced);
  }

  async rebuild(table: string, key: Key, adopted = true): Promise<void> {
    const { naming } = this.#options;
    const name = this.#targetName(table);
    const { toTarget } = naming.columns(table);
    const how = {
      ...this.#provenance(table, adopted),
      key: key?.map(toTarget) ?? null,
      changes: this.#unreplayed?.table === table ? this.#unreplayed.changes : undefined,
    };
    try {
      const built = await this.#build(table, key, (target, _, wanted) =>
        this.#builder.rebuild(target, name, wanted, how),
      );
      if (built) this.#record.setLeft(name, false);
      else await this.#change((target) => this.#builder.leave(target, name, how));
    } catch (error) {
      await this.#keepOldDefinition(table, error);
      this.#record.setLeft(name, false);
    }
    if (how.changes) this.#unreplayed = null;
  }

  holdings(table: string, adopted: boolean): Promise<TargetOnlyContent> {
    const provenance = this.#provenance(table, adopted);
    return this.#options.target.use((target) => this.#builder.holdings(target, this.#targetName(table), provenance));
  }

  isLeft(table: string): boolean {
    return this.#record.isLeft(this.#options.naming.tables.toTarget(table));
  }

  retire(table: string, adopted: boolean): Promise<void> {
    const provenance = this.#provenance(table, adopted);
    return this.#change((target) => this.#builder.retire(target, this.#targetName(table), provenance));
  }

  async complete(table: string, key: Key): Promise<void> {
    const present = await this.#options.target.use((target) => readExactDefinition(target, table));
    if (!present) return;
    const alterations = [
      ...looseningAlterations(present, this.#supply(table)),
      ...missingClauses(present, { stamp: this.#options.stamp, key }).map((clause) => `ADD ${render(clause)}`),
    ];
    if (alterations.length === 0) return;
    const sql = `ALTER TABLE ${quoteName(table)} ${alterations}`;
    await this.#change((target) => target.run(sql, 0).catch((error: unknown) => this.#explain(table, error))).catch(
      (error: unknown) => this.#keepOldDefinition(table, error),
    );
  }

  drop(table: string): Promise<void> {
    return this.#change((target) => this.#builder.drop(target, this.#targetName(table)));
  }

  async truncate(table: string): Promise<void> {
    await this.#change((target) => target.run(`TRUNCATE TABLE ${quoteName(this.#targetName(table))}`, 0));
  }

  async replay(change: SchemaChange): Promise<void> {
    const script = parseScript(change.script);
    if (script.action === 'none' || script.action === 'drop_views') return;
    if (script.action === 'mirror_defaults') return this.mirrorDefaults();
    if (script.action === 'refuse') {
      throw new Fault({
        kind: 'schema',
        code: 'ddl_not_replayable',
        message: `${change.summary} cannot be run on the target, as ${script.reason}.`,
        next: '',
        recovery: 'resync',
      });
    }
    const { sources, target: pool } = this.#options;
    this.#unreplayed = changedColumns(script);
    await trackParts(this.#record, pool, change, () =>
      this.#change((target) => replayStatement(script, sources[0], target, this.#record)),
    );
    this.#unreplayed = null;
    // The statement has run, so nothing from here on may throw. Constraints that still wait are retried next time.
    const { waiting } = this.#builder;
    if (!waiting.isEmpty) await this.#change((target) => waiting.add(target)).catch(() => {});
  }

  async mirrorDefaults(): Promise<void> {
    const original = await this.#options.sources[0].use(databaseCollation);
    if (original === null) return;
    const missing: DefinitionNote[] = [];
    const collation = await this.#options.target
      .use(async (target) => {
        const substitute = (await Collations.read(target)).substitute(original, 'other');
        return substitute === (await databaseCollation(target)) ? null : substitute;
      })
      .catch((error: unknown) => {
        if (!isFault(error, 'fatal') || error.code !== COLLATION_MISSING) throw error;
        missing.push({ is: 'defaults', table: null, reason: error.message });
        return null;
      });
    this.#record.replace(({ is }) => is === 'defaults', missing);
    if (collation === null) return;
    const database = quoteName(this.#options.target.address.database);
    await this.#change((target) => target.run(`ALTER DATABASE ${database} COLLATE ${quoteText(collation)}`, 0));
  }

  async mirrorViews(wants: (view: string) => boolean, mirrored: readonly string[]) {
    const { sources, target } = this.#options;
    const views = await sources[0].use((connection) => readViews(connection, target.address.database, wants));
    const isOurs = (view: string) => wants(view) && (views.has(view) || mirrored.includes(view));
    const failures = await this.#change((connection) => writeViews(connection, views, isOurs));
    return { views: [...views.keys()], failures };
  }

  async review(mirrored: readonly string[]): Promise<void> {
    const { sources, target, naming } = this.#options;
    await endSettledNotices(this.#record, target);
    for (const table of mirrored) {
      const name = naming.tables.toTarget(table);
      if (this.#record.mirrored(name)) continue;
      const printed = await sources[0]
        .use((source) => showDefinition(source, table))
        .catch((error: unknown) => (isFault(error, 'fatal') ? null : Promise.reject(error)));
      if (printed) this.#record.setMirrored(name, partsOf(renamedDefinition(table, printed, naming)));
    }
  }

  notices(): Notice[] {
    return this.#record.notices();
  }

  /**
   * If the target refuses a table's new definition, the table stays as it is and is written as with `schema: manual`.
   * Rethrows any other error, and also a refusal for a table that the target lacks.
   */
  async #keepOldDefinition(table: string, error: unknown): Promise<void> {
    if (!isFault(error, 'fatal') || error.code !== 'table_not_created') throw error;
    const { sources, target, naming } = this.#options;
    const name = this.#targetName(table);
    const present = await target.use((connection) => showDefinition(connection, name));
    if (!present) throw error;
    const source = await sources[0].use((connection) => showDefinition(connection, table));
    const columns = partsOf(renamedDefinition(table, source ?? present, naming)).filter((part) =>
      part.startsWith('column '),
    );
    const { cause = error } = error;
    const reason =
      cause instanceof ServerFault
        ? reasonOf(cause)
        : (cause instanceof Fault ? cause : error).message.replace(/\.$/, '');
    this.#record.replace(
      (one) => one.is === 'refused' && one.table === name,
      [{ is: 'refused', table: name, fingerprint: fingerprintOf(present), reason, columns }],
    );
  }

  /** Runs DDL under the lease. The lease is checked last, so that nothing slow comes between it and the work. */
  async #change<T>(work: (target: Connection) => Promise<T>): Promise<T> {
    using target = await openForDdl(this.#options.target);
    return await this.#options.fenced(() => work(target));
  }

  /** False if the source has no such table. */
  async #build(
    table: string,
    key: Key,
    make: Make,
    change = (work: (target: Connection) => Promise<void>) => this.#change(work),
  ): Promise<boolean> {
    const { sources, stamp, naming } = this.#options;
    const name = this.#targetName(table);
    const needs = { stamp, key: key?.map(naming.columns(table).toTarget) ?? null };
    for (const source of sources) {
      const printed = await source.use((connection) => readExactDefinition(connection, table));
      if (!printed) continue;
      const definition = renamedDefinition(table, loosened(printed, this.#supply(table)), naming);
      await change(async (target) => {
        const translation = await Translation.between(source, target);
        try {
          await make(target, name, wantedDefinition(table, definition, needs, translation));
        } catch (error) {
          this.#explain(table, error);
        }
      });
      return true;
    }
    return false;
  }

  #provenance(table: string, adopted: boolean): Provenance {
    const { naming } = this.#options;
    return { adopted, ignored: naming.rulesFor(table)?.ignoreColumns.map(naming.columns(table).toTarget) ?? [] };
  }

  #supply(table: string): Supply {
    const { naming, merged } = this.#options;
    const ignored = naming.rulesFor(table)?.ignoreColumns.map((name) => name.toLowerCase());
    const common = merged?.tables.get(table);
    return (name) => {
      const column = common && findColumn(common, name);
      if (ignored?.includes(name.toLowerCase()) || (common && !column)) return 'nothing';
      return column?.nullable ? 'nulls' : 'values';
    };
  }

  #targetName(table: string): string {
    const { tables } = this.#options.naming;
    const usurper = tables.usurperOf(table);
    if (usurper === null) return tables.toTarget(table);
    throw new Fault({
      kind: 'fatal',
      code: 'table_not_created',
      message: `Table ${table} has no place on the target, where ${usurper} is renamed to ${table}.`,
      next: 'Give it a `rename` of its own, or leave it out of `tables`.',
    });
  }

  /** Rethrows a refusal as `table_not_created`, because its error code could be mistaken for a bad row's. */
  #explain(table: string, error: unknown): never {
    if (!(error instanceof Fault)) throw error;
    if (error.code !== COLLATION_MISSING && !isRefusal(error)) throw error;
    throw new Fault({
      kind: 'fatal',
      code: 'table_not_created',
      message: `Tandem could not make table ${table} on the target. ${error.message}`,
      next: 'Create that table on the target yourself, or leave it out of `tables`.',
      cause: error,
    });
  }
}
