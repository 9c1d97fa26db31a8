import type { ServerAddress } from '../../../model/address.ts';
import { Fault, isFault } from '../../../model/fault.ts';
import { type Key, keyId } from '../../../model/key.ts';
import type { OldTool, StampColumns } from '../../../model/settings.ts';
import { hasUniqueKey, type KeyedShape, pick, type TableSchema } from '../../../model/table.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import type { NewRows, SinkWriter, Write } from '../../../ports/sink.ts';
import { type Connection, Pool } from '../client/connection.ts';
import { hasErrno } from '../client/errors.ts';
import { closePrepared } from '../client/prepared-statement.ts';
import type { Result } from '../client/result-reader.ts';
import { readHidesTriggers } from '../schema/hidden-triggers.ts';
import { insertInBulk, takesBulkInserts } from './bulk-insert.ts';
import { DefinitionProof, tableChanged } from './definition-proof.ts';
import { findHolders } from './holders.ts';
import type { Lease } from './lease.ts';
import { type NoticedTriggers, TriggerWatch } from './noticed-triggers.ts';
import { raiseOldStamps } from './old-tool-stamps.ts';
import { takeOut } from './removals.ts';
import { ROWS_MISSING, Script, USUAL_SESSION } from './script.ts';
import { GUARD_ERRNO, TableStatements } from './table-statements.ts';
import { withoutOutdated, writeTable } from './upserts.ts';

export interface WriterContext {
  readonly address: ServerAddress;
  readonly catalog: Catalog;
  readonly stamp: StampColumns;
  readonly oldTool: OldTool;
  /** False for merged sources, whose versions do not compare. */
  readonly guardsByStamp: boolean;
  /** Whether the triggers of this table of the target are meant to run. By default none are. */
  readonly runsTriggers?: (table: string) => boolean;
  /** Records each table on which a write ran a trigger that this user cannot see. */
  readonly noticedTriggers?: NoticedTriggers;
  readonly lease: Pick<Lease, 'fence' | 'renew'>;
  readonly signal: AbortSignal;
}

/** The server ends a frozen writer's transaction before its lease can pass to another agent. */
const IDLE_TRANSACTION_S = 20;

/** Out of range, a bad date, and division by zero in a generated column. */
const LAX_ERRNOS = [1264, 1292, 1365];

/** The warning that a rollback left a change in place. */
const NOT_ROLLED_BACK = '1196';

/** A grant can be revoked while a connection lasts. */
const GRANTS_FRESH_MS = 5000;

type AddRows = (script: Script, table: TableStatements) => Promise<void>;

/** One table's part of a transaction. */
interface TableWork {
  readonly table: string;
  readonly add: (script: Script) => Promise<void>;
}

const SETUP = [
  // No gap locks, so lanes do not block one another.
  'SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED',
  `SET autocommit = 0, foreign_key_checks = 0, unique_checks = 1
    /*M! , idle_transaction_timeout = ${IDLE_TRANSACTION_S} */`,
];

/** Writes one lane's batches. Each is one transaction, which checks the lease and the tables before it commits. */
export class MysqlWriter implements SinkWriter {
  readonly #context: WriterContext;
  readonly #pool: Pool;
  readonly #statements = new WeakMap<KeyedShape, TableStatements>();
  #grants: { readAtMs: number; hidesTriggers: (table: string) => boolean } | undefined;

  constructor(context: WriterContext) {
    this.#context = context;
    this.#pool = new Pool(context.address, 1, context.signal, { multipleStatements: true, setup: SETUP });
  }

  async write(writes: readonly Write[]): Promise<void> {
    try {
      await this.#commitCells(writes);
    } catch (error) {
      if (writes.length > 1 || !hasErrno(error, ...LAX_ERRNOS)) throw error;
      // The source can hold what strict mode refuses, such as a rounded-up FLOAT(10,2). Lax writes are read back.
      await this.#commit(writes, (script, table, one) => writeTable(script, table, one, 'lax')).catch((again) => {
        throw isFault(again, 'row') ? error : again;
      });
    }
  }

  async insert(rows: NewRows): Promise<boolean> {
    try {
      const add: AddRows = (script, table) => {
        if (!takesBulkInserts(table) || this.#context.runsTriggers?.(table.schema.name)) throw NO_BULK_INSERTS;
        return insertInBulk(script, table, rows);
      };
      await this.#commitTables([[rows.shape, add]]);
      return true;
    } catch (error) {
      if (error === NO_BULK_INSERTS) return false;
      throw error;
    }
  }

  /** Writes rows that swap unique values. Deletes those that clash and reinserts them, keeping target-only cells. */
  exchange(writes: readonly Write[]): Promise<void> {
    return this.#commit(writes, async (script, table, offered) => {
      const some = await withoutOutdated(script, table, offered);
      await script.flush();
      const inTheWay = new Set((await findHolders(script, table, some)).map(({ key }) => keyId(key)));
      const moves = ({ key, row }: Write) => row !== null && inTheWay.has(keyId(key));
      const moved = await takeOut(script, table, some.filter(moves));
      const others = some.filter((write) => !moves(write));
      await writeTable(script, table, others);
      await writeTable(script, moved.table, moved.writes);
    });
  }

  holders(writes: readonly Write[]): Promise<Key[][]> {
    return this.#transaction(async (script) => {
      const found = new Map(writes.map((write): [Write, Key[]] => [write, []]));
      for (const [shape, some] of Map.groupBy(writes, (write) => write.shape)) {
        for (const { write, key } of await findHolders(script, this.#table(shape, script.connection), some))
          found.get(write)?.push(key);
      }
      await rollBack(script.connection);
      return [...found.values()];
    });
  }

  /** Falls back to whole rows if the target lacks a row, or refuses one for what may be another of its cells. */
  async #commitCells(writes: readonly Write[]): Promise<void> {
    // An upsert runs insert triggers too, so a table whose triggers are meant to run always gets one.
    const styleOf = ({ schema }: TableStatements) => (this.#context.runsTriggers?.(schema.name) ? 'whole' : 'cells');
    try {
      await this.#commit(writes, (script, table, some) => writeTable(script, table, some, styleOf(table)));
    } catch (error) {
      const isLoneUpdate = writes.length === 1 && writes[0]?.changed !== undefined;
      if (error !== ROWS_MISSING && !(isLoneUpdate && isFault(error, 'row'))) throw error;
      await this.#commit(writes, writeTable);
    }
  }

  async #commit(writes: readonly Write[], writeSome: typeof writeTable): Promise<void> {
    const tables = [...Map.groupBy(writes, (write) => write.shape)].map(([shape, some]): [KeyedShape, AddRows] => [
      shape,
      async (script, table) => {
        await closePrepared(script.connection);
        await writeSome(script, table, some);
        raiseOldStamps(script, table, some, this.#context.oldTool);
      },
    ]);
    try {
      await this.#commitTables(tables);
    } catch (error) {
      throw hasErrno(error, GUARD_ERRNO) && error.serverMessage.includes('~') ? await this.#clash(writes) : error;
    }
  }

  async #commitTables(tables: readonly (readonly [KeyedShape, AddRows])[]): Promise<void> {
    try {
      await this.#transaction(async (script) => {
        const { connection } = script;
        const groups = tables.map(([shape, addRows]) => [this.#table(shape, connection), addRows] as const);
        const schemas = groups.map(([{ schema }]) => schema);
        const proof = new DefinitionProof(this.#context.address.database, schemas, this.#context.runsTriggers);
        const isWatched = await this.#watchedTables(connection);
        const watch = new TriggerWatch<TableWork>(script);
        // MySQL has no limit for idle transactions alone.
        const limitsIdle = connection.server.flavor === 'mysql';
        if (limitsIdle) script.add(`SET wait_timeout = ${IDLE_TRANSACTION_S}`);
        // A write to a non-transactional table cannot be rolled back, so check the definitions first.
        if (schemas.some(({ transactional }) => !transactional)) await proof.run(connection);
        const { statements } = proof;
        let results: Result[];
        try {
          for (const [table, addRows] of groups) {
            const add = (to: Script) => addRows(to, table);
            const { name } = table.schema;
            await (isWatched(name) ? watch.around({ table: name, add }, () => add(script)) : add(script));
          }
          for (const statement of [this.#context.lease.fence, ...statements, ...watch.statements])
            script.add(statement);
          results = await script.flush();
        } catch (error) {
          // An error counts against the row only if the table still has the definition that the SQL was built for.
          if (error instanceof Fault && error.kind !== 'transient' && error.kind !== 'schema')
            await proof.run(connection);
          throw error;
        }
        const triggered = watch.triggered(results.splice(results.length - watch.statements.length));
        const [fenced, ...proved] = results.slice(-1 - statements.length);
        if (fenced?.rows.length !== 1) throw LEASE_LAPSED;
        await proof.check(connection, proved);
        if (triggered) throw await this.#noteTrigger(connection, triggered);
        // COMMIT is a separate request, so that a write request that timed out cannot commit later.
        script.add('COMMIT');
        if (limitsIdle) script.add('SET wait_timeout = DEFAULT');
        await script.flush();
      });
    } catch (error) {
      if (error === LEASE_LAPSED) await this.#context.lease.renew();
      throw error;
    }
  }

  /** The tables whose triggers are not meant to run, and would not show in a `DefinitionProof`. */
  async #watchedTables(connection: Connection): Promise<(table: string) => boolean> {
    const { address, runsTriggers } = this.#context;
    if (!this.#grants || performance.now() > this.#grants.readAtMs + GRANTS_FRESH_MS)
      this.#grants = {
        readAtMs: performance.now(),
        hidesTriggers: await readHidesTriggers(connection, address.database),
      };
    const { hidesTriggers } = this.#grants;
    return (table) => hidesTriggers(table) && !runsTriggers?.(table);
  }

  /** Rolls back. If that undid everything, the same writes are reused later to test whether the trigger is gone. */
  async #noteTrigger(connection: Connection, work: TableWork): Promise<Fault> {
    const [, warnings] = await connection.run('ROLLBACK; SHOW WARNINGS');
    const isUndone = !warnings?.rows.some(([, code]) => code === NOT_ROLLED_BACK);
    this.#context.noticedTriggers?.note(
      work.table,
      isUndone ? () => this.#runsTrigger(work).catch(unlessRowsMissing) : null,
    );
    return tableChanged(`The target's table ${work.table} has a trigger.`);
  }

  #runsTrigger(work: TableWork): Promise<boolean> {
    return this.#transaction(async (script) => {
      const watch = new TriggerWatch<TableWork>(script);
      await watch.around(work, () => work.add(script));
      for (const statement of watch.statements) script.add(statement);
      const results = await script.flush();
      await rollBack(script.connection);
      return watch.triggered(results.slice(-1)) !== undefined;
    });
  }

  #transaction<T>(work: (script: Script) => Promise<T>): Promise<T> {
    return this.#pool.use(async (connection) => {
      try {
        return await work(new Script(connection));
      } catch (error) {
        await rollBack(connection).catch(() => connection.close());
        throw error;
      }
    });
  }

  /** Builds the clash fault. The upsert guard's error names no index, so for a single row the index is looked up. */
  async #clash(writes: readonly Write[]): Promise<Fault> {
    const [only] = writes;
    const holders =
      only && writes.length === 1
        ? await this.#transaction(async (script) => {
            const found = await findHolders(script, this.#table(only.shape, script.connection), writes);
            await rollBack(script.connection);
            return found;
          })
        : [];
    const index = holders.find((holder) => holder.index !== null)?.index;
    return new Fault({
      kind: 'clash',
      code: 'unique_clash',
      message: `Duplicate entry for ${index ? `unique index '${index}'` : 'a unique index'}: another row on the target holds the value.`,
      next: 'Drop that unique index on the target, or change one of the rows on the source.',
    });
  }

  #table(shape: KeyedShape, connection: Connection): TableStatements {
    const schema = this.#context.catalog.tables.get(shape.name);
    if (!schema) {
      const message = `The target has no table ${shape.name}.`;
      throw new Fault({ kind: 'schema', code: 'schema_changed', message, next: 'Tandem creates it again.' });
    }
    let table = this.#statements.get(shape);
    if (table?.schema !== schema) {
      requireKey(shape, schema);
      table = new TableStatements(shape, schema, this.#context, connection.server);
      this.#statements.set(shape, table);
    }
    return table;
  }
}

/** With no unique index on the key, an upsert would add a second row. The next discovery holds such a table. */
function requireKey(shape: KeyedShape, schema: TableSchema): void {
  const key = pick(shape.columns, shape.key).map(({ name }) => name);
  if (!hasUniqueKey(schema, key))
    throw tableChanged(`The target's table ${schema.name} has no unique index on (${key.join(', ')}).`);
}

const NO_BULK_INSERTS = new Error('the table takes no bulk inserts');

const LEASE_LAPSED = new Fault({
  kind: 'transient',
  code: 'lease_lapsed',
  message: 'The lease on the target had run out, so a write was taken back.',
  next: 'Tandem renews it and writes again.',
});

/** An update whose rows have gone shows nothing. Forgetting a trigger is safe, as the next write is watched too. */
const unlessRowsMissing = (error: unknown) => (error === ROWS_MISSING ? false : Promise.reject(error));

function rollBack(connection: Connection): Promise<unknown> {
  return connection.run(`ROLLBACK; ${USUAL_SESSION}`);
}
