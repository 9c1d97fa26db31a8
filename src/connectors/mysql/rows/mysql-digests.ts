import { randomBytes } from 'node:crypto';
import { Fault, isFault } from '../../../model/fault.ts';
import type { Key } from '../../../model/key.ts';
import {
  type Column,
  findColumn,
  type KeyedShape,
  pick,
  type SchemaColumn,
  type TableSchema,
} from '../../../model/table.ts';
import type { Bytes } from '../../../model/value.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import {
  type Digests,
  type HashedRow,
  type HashSpec,
  type KeyRange,
  keyOrder,
  type RangeSum,
} from '../../../ports/digests.ts';
import type { Connection, Pool, ServerFacts } from '../client/connection.ts';
import { hasErrno } from '../client/errors.ts';
import { quoteName, selectWithin } from '../client/sql.ts';
import { selectList } from '../values/select.ts';
import { beyondKey, keyConditions, orderLiteral, tableByKey } from './key-sql.ts';
import { rowHash } from './row-hash.ts';

const OUT_OF_TIME = [1969, 3024];
/** 64 bits. With a secret salt, the chance that unequal ranges have equal sums is one in 2^64. */
const HASH_DIGITS = 16;

/** Hashes rows on the server. Keys are selected as elsewhere, so they name the same rows, and are hashed too. */
export class MysqlDigests implements Digests {
  readonly #pool: Pick<Pool, 'use'>;
  readonly #catalog: Pick<Catalog, 'tables'>;

  constructor(pool: Pick<Pool, 'use'>, catalog: Pick<Catalog, 'tables'>) {
    this.#pool = pool;
    this.#catalog = catalog;
  }

  boundary(shape: KeyedShape, range: KeyRange, rows: number): Promise<Key | null> {
    return this.#pool.use(async (connection) => {
      const { within, order } = this.#rangeSql(shape, range, connection.server);
      const select = selectList(pick(shape.columns, shape.key), connection.server);
      const schema = this.#schema(shape);
      const sql = `SELECT ${select.sql} FROM ${tableByKey(shape, schema)}
        WHERE ${within} AND ${beyondKey(schema)} ${order} LIMIT ${rows - 1},1`;
      return select.finish(await connection.rows(sql))[0] ?? null;
    });
  }

  sum(shape: KeyedShape, hashSpec: HashSpec, range: KeyRange, limitMs: number): Promise<RangeSum | null> {
    return this.#pool.use(async (connection) => {
      const { server } = connection;
      // SUM would skip a row that has no hash. A random hash makes its range differ from the other server's.
      const hash = `COALESCE(${this.#hashSql(shape, hashSpec, server)},'${randomBytes(HASH_DIGITS / 2).toString('hex')}')`;
      const sql = `${selectWithin(server.flavor, limitMs)} COUNT(*), SUM(CAST(CONV(LEFT(${hash},${HASH_DIGITS}),16,10) AS UNSIGNED))
        FROM ${tableByKey(shape, this.#schema(shape))} WHERE ${this.#rangeSql(shape, range, server).within}`;
      try {
        const [[rows, sum] = []] = await connection.rows(sql);
        return { rows: Number(rows), sum: BigInt(sum ?? 0) };
      } catch (error) {
        // A key from the other server may not be valid in this server's charset.
        if (hasErrno(error, ...OUT_OF_TIME) || isFault(error, 'row')) return null;
        throw error;
      }
    });
  }

  list(shape: KeyedShape, hashSpec: HashSpec, range: KeyRange, limit: number): Promise<HashedRow[]> {
    return this.#pool.use((connection) => {
      const { within, order } = this.#rangeSql(shape, range, connection.server);
      return this.#hashedRows(connection, shape, hashSpec, `${within} ${order} LIMIT ${limit}`);
    });
  }

  find(shape: KeyedShape, hashSpec: HashSpec, keys: readonly Key[]): Promise<HashedRow[]> {
    return this.#pool.use(async (connection) => {
      const found: HashedRow[][] = [];
      for (const condition of keyConditions(shape, keys, connection.server))
        found.push(await this.#hashedRows(connection, shape, hashSpec, condition));
      return found.flat();
    });
  }

  async #hashedRows(connection: Connection, shape: KeyedShape, hashSpec: HashSpec, where: Bytes): Promise<HashedRow[]> {
    const { server } = connection;
    const select = selectList(pick(shape.columns, [...shape.key, ...shape.routing]), server);
    const hash = `LEFT(${this.#hashSql(shape, hashSpec, server)},${HASH_DIGITS})`;
    const table = tableByKey(shape, this.#schema(shape));
    const rows = await connection.rows(`SELECT ${select.sql}, ${hash} FROM ${table} WHERE ${where}`);
    return select.finish(rows).map((row) => ({
      key: row.slice(0, shape.key.length),
      routing: row.slice(shape.key.length, -1),
      hash: row.at(-1) ?? null,
    }));
  }

  #hashSql(shape: KeyedShape, { salt, definitions }: HashSpec, server: ServerFacts): Bytes {
    const columns = pick(shape.columns, shape.copied).map((column, at) => ({
      own: this.#stored(shape, column),
      all: definitions[at] ?? [],
    }));
    return rowHash(columns, salt, server);
  }

  /** NULL sorts first. A target's unique key may allow it, and such a row must fall in some range. */
  #rangeSql(shape: KeyedShape, { after, through }: KeyRange, server: ServerFacts): { within: Bytes; order: Bytes } {
    const parts = keyOrder(shape, this.#schema(shape)).map((at) => {
      const column = shape.columns[shape.key[at] as number] as Column;
      return { at, column, stored: this.#stored(shape, column), name: quoteName(column.name) };
    });
    const beyond = (key: Key, side: '>' | '<') =>
      parts.reduceRight(
        (rest, { at, column, stored, name }) => {
          const value = key[at] ?? null;
          if (value === null) return `(${side === '>' ? `${name} IS NOT NULL OR ` : ''}${name} IS NULL AND ${rest})`;
          const literal = orderLiteral(column, stored, value, server);
          const nulls = side === '<' && stored.nullable ? `${name} IS NULL OR ` : '';
          return `(${nulls}${name} ${side} ${literal} OR ${name} = ${literal} AND ${rest})`;
        },
        side === '<' ? 'TRUE' : 'FALSE',
      );
    return {
      within: `${after ? beyond(after, '>') : 'TRUE'} AND ${through ? beyond(through, '<') : 'TRUE'}`,
      order: `ORDER BY ${parts.map(({ name }) => name).join(',')}`,
    };
  }

  #schema({ name }: KeyedShape): TableSchema {
    const schema = this.#catalog.tables.get(name);
    if (!schema) throw gone(`Table ${name}`);
    return schema;
  }

  #stored(shape: KeyedShape, { name }: Column): SchemaColumn {
    const column = findColumn(this.#schema(shape), name);
    if (!column) throw gone(`Column ${name} of table ${shape.name}`);
    return column;
  }
}

function gone(what: string): Fault {
  const next = 'Run `tandem check` to compare the two schemas.';
  return new Fault({
    kind: 'schema',
    code: 'schema_changed',
    message: `${what} is gone from one of the servers.`,
    next,
  });
}
