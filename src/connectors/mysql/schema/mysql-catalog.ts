import { hash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Schemas, TableSchema } from '../../../model/table.ts';
import { CaselessMap } from '../../../model/table-case.ts';
import { type Bytes, utf8Bytes, utf8Text } from '../../../model/value.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import { ReadWriteLock } from '../../../runtime/waiting.ts';
import type { Connection, Pool } from '../client/connection.ts';
import { quoteName, quoteText } from '../client/sql.ts';
import { unsteadyTable } from './exact-definition.ts';
import { revealGeneratedKeys } from './table-definition.ts';
import { listTables, readDetails, type TableFacts } from './table-facts.ts';
import { toTableSchema } from './table-schema.ts';

interface Described {
  readonly fingerprint: string;
  readonly schema: TableSchema;
}

const MOST_PASSES = 20;
const PASSES_FOR_A_BARE_TABLE = 8;
const TABLES_PER_YIELD = 50;
const ABSENT = '';

const fingerprintOf = (facts: TableFacts | undefined): string =>
  facts ? hash('sha256', JSON.stringify(facts), 'base64') : ABSENT;

const looksTorn = ({ columns, uniqueParts }: TableFacts): boolean => columns.length === 0 || uniqueParts.length === 0;

/** Describes a database's tables from information_schema. An unchanged table keeps the same schema object. */
export class MysqlCatalog implements Catalog {
  readonly #pool: Pool;
  #described = new Map<Bytes, Described>();
  #tables: Schemas = new Map();
  #foldsCase: boolean | undefined;
  readonly #lock = new ReadWriteLock();

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  get tables(): Schemas {
    return this.#tables;
  }

  describe(only?: string): Promise<Schemas> {
    return this.#lock.exclusive(async () => {
      this.#described = await this.#pool.use((connection) => this.#read(connection, only));
      const schemas = [...this.#described.values()].map(({ schema }) => schema);
      const entries = schemas
        .sort((a, b) => (a.name < b.name ? -1 : 1))
        .map((schema) => [schema.name, schema] as const);
      this.#tables = this.#foldsCase ? new CaselessMap(entries) : new Map(entries);
      return this.#tables;
    });
  }

  async hasRows(table: string): Promise<boolean> {
    const rows = await this.#pool.use((connection) => connection.rows(`SELECT 1 FROM ${quoteName(table)} LIMIT 1`));
    return rows.length > 0;
  }

  async estimateRows(): Promise<ReadonlyMap<string, number>> {
    const sql = `SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES
      WHERE TABLE_SCHEMA = ${quoteText(this.#pool.address.database)} AND TABLE_TYPE <> 'VIEW'`;
    const rows = await this.#pool.use((connection) => connection.textRows(sql));
    return new Map(rows.map(([table, count]) => [table ?? '', Number(count)]));
  }

  async identifiesRows(table: string, columns: readonly string[]): Promise<boolean> {
    const names = columns.map(quoteName);
    const sql = `SELECT COUNT(*) = COUNT(DISTINCT ${names}) FROM ${quoteName(table)}`;
    // COUNT(DISTINCT) leaves out rows with a NULL. It reads the whole table, and is silent meanwhile.
    const [row] = await this.#pool.use((connection) => connection.rows(sql, 0));
    return row?.[0] === '1';
  }

  /**
   * One pass takes several queries, between which a table can change. So a table's facts are accepted only if they
   * equal the last accepted ones, or come out the same in two passes in a row.
   */
  async #read(connection: Connection, only?: string): Promise<Map<Bytes, Described>> {
    await revealGeneratedKeys(connection);
    // A server that ignores case may list the table under another spelling, so all of its tables are read.
    const alone = only !== undefined && this.#foldsCase === false ? utf8Bytes(only) : null;
    this.#foldsCase ??= await readFoldsCase(connection);
    const settled = new Map([...this.#described].filter(([name]) => alone !== null && name !== alone));
    const earlier = [...this.#described].filter(([name]) => !settled.has(name));
    let unconfirmed = new Map(earlier.map(([name, { fingerprint }]) => [name, fingerprint]));
    for (let pass = 1; pass <= MOST_PASSES; pass++) {
      const tables = await listTables(connection, unconfirmed.keys(), alone);
      // A table that first appears in a later pass was created during this call. Waiting for those might never end.
      for (const name of tables.keys())
        if (settled.has(name) || (pass > 2 && !unconfirmed.has(name))) tables.delete(name);
      await readDetails(connection, tables);
      const before = unconfirmed;
      unconfirmed = new Map();
      for (const [index, name] of [...new Set([...tables.keys(), ...before.keys()])].entries()) {
        // Yield to the event loop, so that the stream keeps running.
        if (index % TABLES_PER_YIELD === TABLES_PER_YIELD - 1) await setImmediate();
        const facts = tables.get(name);
        const fingerprint = fingerprintOf(facts);
        const isChanged = fingerprint !== this.#described.get(name)?.fingerprint;
        // A table that is swapped while its columns or keys are listed shows none, possibly twice in a row.
        const isTorn = facts && isChanged && pass < PASSES_FOR_A_BARE_TABLE && looksTorn(facts);
        if (fingerprint !== before.get(name) || isTorn) unconfirmed.set(name, fingerprint);
        else if (facts) settled.set(name, await this.#adopt(connection, name, facts, fingerprint));
      }
      if (unconfirmed.size === 0) return settled;
    }
    const [unstable = ''] = unconfirmed.keys();
    throw unsteadyTable(connection, utf8Text(unstable));
  }

  async #adopt(connection: Connection, name: Bytes, facts: TableFacts, fingerprint: string): Promise<Described> {
    const last = this.#described.get(name);
    if (last?.fingerprint === fingerprint) return last;
    const schema = {
      ...(await toTableSchema(connection, facts)),
      ...(this.#foldsCase && { foldsCase: true as const }),
    };
    return { fingerprint, schema: last && isDeepStrictEqual(last.schema, schema) ? last.schema : schema };
  }
}

export async function readFoldsCase(connection: Connection): Promise<boolean> {
  const rows = await connection.rows('SELECT @@lower_case_table_names');
  return rows[0]?.[0] !== '0';
}
