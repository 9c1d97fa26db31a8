import type { SchemaEditor } from '../../change/catalog.ts';
import type { SchemaChange } from '../../change/change-log.ts';
import { Fault } from '../../change/fault.ts';
import type { StampColumns } from '../../change/settings.ts';
import type { Connection } from '../connection.ts';
import { parseScript } from '../ddl/script.ts';
import { render } from '../ddl/tokens.ts';
import { ServerFault } from '../errors.ts';
import type { Pool } from '../pool.ts';
import { quoteName, quoteText } from '../sql.ts';
import { COLLATION_MISSING, Collations, databaseCollation } from './collations.ts';
import { readExactDefinition } from './exact-definition.ts';
import { replayStatement } from './replay.ts';
import { TableBuilder } from './table-builder.ts';
import { showDefinition, type TableDefinition } from './table-definition.ts';
import { openForDdl } from './target-session.ts';
import { Translation } from './translation.ts';
import { readViews, writeViews } from './views.ts';
import { missingClauses, wantedDefinition } from './wanted-definition.ts';

export interface SchemaEditorOptions {
  readonly source: Pool;
  readonly target: Pool;
  readonly stamp: StampColumns;
  /** Runs work only while this agent holds the target's lease. */
  readonly fenced: <T>(work: () => Promise<T>) => Promise<T>;
}

type Key = readonly string[] | null;

export class MysqlSchemaEditor implements SchemaEditor {
  readonly #options: SchemaEditorOptions;
  readonly #builder: TableBuilder;

  constructor(options: SchemaEditorOptions) {
    this.#options = options;
    this.#builder = new TableBuilder(options.stamp);
  }

  create(table: string, key: Key): Promise<boolean> {
    return this.#build(table, key, (target, wanted) => this.#builder.create(target, table, wanted));
  }

  async rebuild(table: string, key: Key): Promise<void> {
    const built = await this.#build(table, key, (target, wanted) => this.#builder.rebuild(target, table, wanted));
    if (!built) await this.drop(table);
  }

  async complete(table: string, key: Key): Promise<void> {
    const present = await this.#options.target.use((target) => showDefinition(target, table));
    const additions = present ? missingClauses(present, { stamp: this.#options.stamp, key }) : [];
    if (additions.length === 0) return;
    const sql = `ALTER TABLE ${quoteName(table)} ${additions.map((clause) => `ADD ${render(clause)}`)}`;
    await this.#change((target) => target.run(sql, 0).catch((error: unknown) => this.#explain(table, error)));
  }

  drop(table: string): Promise<void> {
    return this.#change((target) => this.#builder.drop(target, table));
  }

  async truncate(table: string): Promise<void> {
    await this.#change((target) => target.run(`TRUNCATE TABLE ${quoteName(table)}`, 0));
  }

  async replay(change: SchemaChange): Promise<void> {
    const script = parseScript(change.script);
    if (script.action === 'none') return;
    if (script.action === 'mirror_defaults') return this.mirrorDefaults();
    if (script.action === 'refuse') {
      throw new Fault({
        kind: 'schema',
        code: 'ddl_not_replayable',
        message: `${change.summary} cannot be run on the target, as ${script.reason}.`,
        next: 'Copy its tables again with `tandem resync`.',
      });
    }
    await this.#change((target) => replayStatement(script, this.#options.source, target));
    // The statement has run, so nothing from here on may pass for its failure. What still waits is tried next time.
    if (this.#builder.hasWaiting) await this.#change((target) => this.#builder.addWaiting(target)).catch(() => {});
  }

  async mirrorDefaults(): Promise<void> {
    const original = await this.#options.source.use(databaseCollation);
    if (original === null) return;
    const collation = await this.#options.target.use(async (target) => {
      const standIn = (await Collations.read(target)).standIn(original, 'other');
      return standIn === (await databaseCollation(target)) ? null : standIn;
    });
    if (collation === null) return;
    const database = quoteName(this.#options.target.address.database);
    await this.#change((target) => target.run(`ALTER DATABASE ${database} COLLATE ${quoteText(collation)}`, 0));
  }

  async mirrorViews(wants: (view: string) => boolean): Promise<string[]> {
    const { source, target } = this.#options;
    const views = await source.use((connection) => readViews(connection, target.address.database, wants));
    return this.#change((connection) => writeViews(connection, views, wants));
  }

  /** The lease is checked last, so that nothing slow comes between it and the work. */
  async #change<T>(work: (target: Connection) => Promise<T>): Promise<T> {
    using target = await openForDdl(this.#options.target);
    return await this.#options.fenced(() => work(target));
  }

  /** False if the source has no such table. */
  async #build(
    table: string,
    key: Key,
    make: (target: Connection, wanted: TableDefinition) => Promise<void>,
  ): Promise<boolean> {
    const { source, stamp } = this.#options;
    const definition = await source.use((connection) => readExactDefinition(connection, table));
    if (!definition) return false;
    await this.#change(async (target) => {
      const translation = await Translation.between(source, target);
      try {
        await make(target, wantedDefinition(table, definition, { stamp, key }, translation));
      } catch (error) {
        this.#explain(table, error);
      }
    });
    return true;
  }

  /** The codes that the server gives a bad definition would pass for those of a bad row. */
  #explain(table: string, error: unknown): never {
    if (!(error instanceof Fault)) throw error;
    const refused = error instanceof ServerFault && error.kind !== 'transient' && error.code !== 'privilege_missing';
    if (!refused && error.code !== COLLATION_MISSING) throw error;
    throw new Fault({
      kind: 'fatal',
      code: 'table_not_created',
      message: `Tandem could not make table ${table} on the target. ${error.message}`,
      next: 'Create that table on the target yourself, or leave it out of `tables`. Then run `tandem resume`.',
      cause: error,
    });
  }
}
