import type { Catalog, Notice, SchemaEditor } from '../change/catalog.ts';
import type { SchemaChange } from '../change/change-log.ts';
import { Fault } from '../change/fault.ts';
import type { Naming } from '../change/naming.ts';
import type { StampColumns } from '../change/settings.ts';
import type { Connection } from '../mysql/connection.ts';
import { ownTokens } from '../mysql/ddl/tokens.ts';
import { ServerFault } from '../mysql/errors.ts';
import type { Pool } from '../mysql/pool.ts';
import { DefinitionRecord, type Documents } from '../mysql/schema/definition-record.ts';
import { endSettledNotices } from '../mysql/schema/definition-review.ts';
import { TableBuilder } from '../mysql/schema/table-builder.ts';
import type { TableDefinition } from '../mysql/schema/table-definition.ts';
import { openForDdl } from '../mysql/schema/target-session.ts';
import { wantedDefinition } from '../mysql/schema/wanted-definition.ts';
import { quoteName } from '../mysql/sql.ts';
import { ID, type Layouts } from './layouts.ts';

interface TargetTablesOptions {
  readonly source: Catalog;
  readonly layouts: Layouts;
  readonly pool: Pool;
  readonly naming: Naming;
  readonly stamp: StampColumns;
  readonly store: Documents;
  readonly fenced: <T>(work: () => Promise<T>) => Promise<T>;
}

/** Neither folds case nor ignores trailing spaces, as MongoDB does not. */
const EXACT_COLLATIONS = { mariadb: 'utf8mb4_nopad_bin', mysql: 'utf8mb4_0900_bin' };

/** Makes the target's tables for collections. */
export class TargetTables implements SchemaEditor {
  readonly #options: TargetTablesOptions;
  readonly #builder: TableBuilder;
  readonly #record: DefinitionRecord;

  constructor(options: TargetTablesOptions) {
    this.#options = options;
    this.#record = new DefinitionRecord(options.store);
    this.#builder = new TableBuilder(options.stamp, this.#record);
  }

  async create(table: string): Promise<boolean> {
    if (!this.#options.source.tables.has(table)) return false;
    await this.#make(table);
    return true;
  }

  async rebuild(table: string, _key: readonly string[] | null, adopted = true): Promise<void> {
    const how = { adopted, key: null, ignored: [] };
    const exists = (await this.#options.source.describe()).has(table);
    await this.#change(table, (target, name) =>
      exists
        ? this.#builder.rebuild(target, name, this.#definition(table, target), how)
        : this.#builder.retire(target, name, how),
    );
  }

  drop(table: string): Promise<void> {
    return this.#change(table, (target, name) => this.#builder.drop(target, name));
  }

  truncate(table: string): Promise<void> {
    return this.#change(table, (target, name) => target.run(`TRUNCATE TABLE ${quoteName(name)}`, 0));
  }

  async replay({ effects, summary }: SchemaChange): Promise<void> {
    if (effects.some(({ action }) => action === 'rename')) {
      const message = `${summary} is not run on the target, where each name may have its own columns.`;
      throw new Fault({ kind: 'schema', code: 'ddl_not_replayable', message, next: 'Nothing needs doing.' });
    }
    for (const { action, table } of effects) await (action === 'create' ? this.#make(table) : this.drop(table));
  }

  // A replayed create leaves nothing to add, and a database of documents has no defaults or views to mirror.

  async complete(): Promise<void> {}

  async mirrorDefaults(): Promise<void> {}

  async mirrorViews() {
    return { views: [], failures: [] };
  }

  review(): Promise<void> {
    return endSettledNotices(this.#record, this.#options.pool);
  }

  notices(): Notice[] {
    return this.#record.notices();
  }

  #make(table: string): Promise<void> {
    return this.#change(table, (target, name) => this.#builder.create(target, name, this.#definition(table, target)));
  }

  #definition(table: string, { server }: Connection): TableDefinition {
    const { layouts, naming, stamp } = this.#options;
    const nameOf = (column: string) => quoteName(naming.columns(table).toTarget(column));
    const columns = layouts
      .of(table)
      .filled.map(({ name, type, nullable }) => `${nameOf(name)} ${type}${nullable ? '' : ' NOT NULL'}`);
    const definition = {
      clauses: [...columns, `PRIMARY KEY (${nameOf(ID)})`].map(ownTokens),
      options: ownTokens(`ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE=${EXACT_COLLATIONS[server.flavor]}`),
    };
    return wantedDefinition(table, definition, { stamp, key: null }, null);
  }

  async #change(table: string, work: (target: Connection, name: string) => Promise<unknown>): Promise<void> {
    const { pool, naming, fenced } = this.#options;
    const refusal = (cause: string) =>
      new Fault({
        kind: 'fatal',
        code: 'table_not_created',
        message: `Tandem could not make a table for collection ${table} on the target. ${cause}`,
        next: 'Give it a `rename` or other `columns`, create its table yourself, or leave it out of `tables`.',
      });
    const usurper = naming.tables.usurperOf(table);
    if (usurper !== null) throw refusal(`Collection ${usurper} is renamed to that name.`);
    using target = await openForDdl(pool);
    try {
      await fenced(() => work(target, naming.tables.toTarget(table)));
    } catch (error) {
      const isRefused =
        error instanceof ServerFault && error.kind !== 'transient' && error.code !== 'privilege_missing';
      throw isRefused ? refusal(error.message) : error;
    }
  }
}
