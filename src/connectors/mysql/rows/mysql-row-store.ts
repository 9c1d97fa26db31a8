import { Fault } from '../../../model/fault.ts';
import type { Key } from '../../../model/key.ts';
import { type KeyedShape, pick, type TableSchema } from '../../../model/table.ts';
import { type Bytes, type Row, rowBytes } from '../../../model/value.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import { ReadTooLarge, type RowMatch, type RowStore } from '../../../ports/row-store.ts';
import type { Connection, Pool } from '../client/connection.ts';
import { hasErrno } from '../client/errors.ts';
import { quoteName } from '../client/sql.ts';
import { selectList } from '../values/select.ts';
import { beyondKey, fitsOneCondition, keyConditions, scanTail, tableByKey, tupleCondition } from './key-sql.ts';

/** Reads the rows with exactly these keys, in one or more statements. */
export async function readRows(
  connection: Connection,
  shape: KeyedShape,
  schema: TableSchema | undefined,
  keys: readonly Key[],
  suffix: Bytes = '',
  limitBytes = Number.POSITIVE_INFINITY,
): Promise<Row[]> {
  const select = selectList(shape.columns, connection.server);
  const beyond = shape.columns.length === shape.key.length ? ` AND ${beyondKey(schema)}` : '';
  const rows: Row[] = [];
  let bytes = 0;
  for (const condition of keyConditions(shape, keys, connection.server)) {
    const sql = `SELECT ${select.sql} FROM ${tableByKey(shape, schema)} WHERE ${condition}${beyond}${suffix}`;
    for await (const some of connection.stream(sql)) {
      for (const row of some) {
        rows.push(row);
        bytes += rowBytes(row);
      }
      if (bytes > limitBytes) throw new ReadTooLarge();
    }
  }
  return select.finish(rows);
}

/** The side that each connection's isolation level was set for. A server can be both a source and a target. */
const prepared = new WeakMap<Connection, { readonly side: string; readonly locks: boolean }>();

/** Reads a source's or a target's current rows, by key or in key order. */
export class MysqlRowStore implements RowStore {
  readonly #pool: Pool;
  readonly #catalog: Catalog;
  readonly #side: 'source' | 'target';

  constructor(pool: Pool, catalog: Catalog, side: 'source' | 'target') {
    this.#pool = pool;
    this.#catalog = catalog;
    this.#side = side;
  }

  read(shape: KeyedShape, keys: readonly Key[], limitBytes?: number): Promise<Row[]> {
    return this.#reading(async (connection, suffix) => {
      const read = () => readRows(connection, shape, this.#catalog.tables.get(shape.name), keys, suffix, limitBytes);
      if (fitsOneCondition(shape, keys)) return read();
      // All the statements must read the same snapshot.
      await connection.run('BEGIN');
      try {
        return await read();
      } finally {
        if (connection.wire.isOpen) await connection.run('ROLLBACK');
      }
    });
  }

  keysAfter(shape: KeyedShape, after: Key | null, limit: number, match?: RowMatch): Promise<Key[]> {
    return this.#reading(async (connection, suffix) => {
      const { server } = connection;
      const select = selectList(pick(shape.columns, shape.key), server);
      const schema = this.#catalog.tables.get(shape.name);
      const table = match ? quoteName(shape.name) : tableByKey(shape, schema);
      const filter = match ? tupleCondition(match.columns, match.tuples, server) : beyondKey(schema);
      const keysBy = async (tail: Bytes) =>
        select.finish(await connection.rows(`SELECT ${select.sql} FROM ${table} ${tail} LIMIT ${limit}${suffix}`));
      // To list the matches of several values in key order, the server may scan the table. In the order of the values
      // it uses their index. Usually that finds them all, and their order then does not matter.
      if (match && match.tuples.length > 1 && after === null) {
        const keys = await keysBy(`WHERE ${filter} ORDER BY ${match.columns.map(({ name }) => quoteName(name))}`);
        if (keys.length < limit) return keys;
      }
      return keysBy(scanTail(shape, schema, after, server, filter));
    });
  }

  async columnNames(table: string): Promise<string[]> {
    const rows = await this.#reading((connection) => connection.textRows(`SHOW COLUMNS FROM ${quoteName(table)}`));
    return rows.map(([name]) => name ?? '');
  }

  #reading<T>(work: (connection: Connection, suffix: Bytes) => Promise<T>): Promise<T> {
    return this.#pool.use(async (connection) => {
      const known = prepared.get(connection);
      const locks = known?.side === this.#side ? known.locks : await this.#prepare(connection);
      return work(connection, locks ? ' FOR SHARE' : '').catch((error: unknown) => {
        // As a schema fault, this makes the next discovery hold the table while the other tables continue.
        if (this.#side !== 'source' || !hasErrno(error, 1142, 1143)) throw error;
        throw new Fault({
          kind: 'schema',
          code: error.code,
          message: error.message,
          next: error.remedy,
          recovery: error.recovery,
          cause: error,
        });
      });
    });
  }

  /** MySQL without GTIDs cannot tell which logged commits are visible yet, so its reads wait for them by locking. */
  async #prepare(connection: Connection): Promise<boolean> {
    const mayLack = this.#side === 'source' && connection.server.flavor === 'mysql';
    const locks = mayLack && (await connection.rows('SELECT @@gtid_mode'))[0]?.[0] !== 'ON';
    await connection.run(`SET SESSION TRANSACTION ISOLATION LEVEL ${locks ? 'READ COMMITTED' : 'REPEATABLE READ'}`);
    prepared.set(connection, { side: this.#side, locks });
    return locks;
  }
}
