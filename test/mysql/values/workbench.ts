import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ByteReader } from '../../../src/connectors/mysql/binlog/cells/byte-reader.ts';
import { decodeRows } from '../../../src/connectors/mysql/binlog/row-decoder.ts';
import { type Dialect, parseTableMap, peekTableMap } from '../../../src/connectors/mysql/binlog/table-map.ts';
import { Connection, LAX_SQL_MODE, SQL_MODE } from '../../../src/connectors/mysql/client/connection.ts';
import { literalWriter } from '../../../src/connectors/mysql/values/literal.ts';
import { selectList } from '../../../src/connectors/mysql/values/select.ts';
import type { Change } from '../../../src/model/change.ts';
import type { Column } from '../../../src/model/table.ts';
import { INVALID_ENUM, type Row } from '../../../src/model/value.ts';
import type { Database } from '../../support/database.ts';
import { RANDOM_SESSION } from '../../support/random-values.ts';
import type { Server } from '../../support/server.ts';

export interface RowsEvent {
  type: number;
  body: Buffer;
  mapBody: Buffer;
}

const TABLE_MAP = 19;
const ROWS_EVENTS = [23, 24, 25, 30, 31, 32, 39, 166, 167, 168, 169, 170, 171];

export function column(kind: Column['kind'], facts: Partial<Column> = {}): Column {
  return { name: 'v', kind, charset: null, maxBytes: 0, scale: 0, padded: false, labels: [], ...facts };
}

/** A database, with its binlog and the product's own connection to it. */
export class Workbench {
  db: Database;
  connection: Connection;
  dialect: Dialect;

  static async open(server: Server): Promise<Workbench> {
    const bench = new Workbench();
    bench.db = await server.database();
    await bench.db.query(RANDOM_SESSION);
    bench.connection = await Connection.open(bench.db.address, new AbortController().signal);
    const { flavor, version } = bench.connection.server;
    const view = flavor === 'mariadb' && version >= 101000 ? 'collation_character_set_applicability' : 'collations';
    const charsets = new Map(await bench.db.rows(`SELECT id, character_set_name FROM information_schema.${view}`));
    bench.dialect = { flavor, version, charsetOf: (id) => charsets.get(id) };
    return bench;
  }

  /** Runs the statements, and gives the rows events that the server's own file got from them. */
  async logged(sql: string): Promise<RowsEvent[]> {
    const [file, start] = (await this.db.rows('SHOW BINARY LOGS')).at(-1);
    await this.db.query(sql);
    const log = readFileSync(join(this.db.server.folder, 'data', file));
    const maps = new Map<number, Buffer>();
    const events: RowsEvent[] = [];
    for (let at = Number(start); at < log.length; at += log.readUInt32LE(at + 9)) {
      const type = log[at + 4];
      const body = log.subarray(at + 19, at + log.readUInt32LE(at + 9) - 4);
      if (type === TABLE_MAP) maps.set(peekTableMap(body).tableId, body);
      if (ROWS_EVENTS.includes(type)) events.push({ type, body, mapBody: maps.get(body.readUIntLE(0, 6)) });
    }
    return events;
  }

  decode(events: RowsEvent[]): Change[] {
    const changes: Change[] = [];
    for (const { type, body, mapBody } of events) {
      decodeRows(
        parseTableMap(mapBody, peekTableMap(mapBody).table, this.dialect),
        type,
        new ByteReader(body),
        0,
        changes,
        true,
      );
    }
    return changes;
  }

  async changes(sql: string): Promise<Change[]> {
    return this.decode(await this.logged(sql));
  }

  async select(table: string, columns: readonly Column[], tail = 'ORDER BY id'): Promise<Row[]> {
    const list = selectList(columns, this.connection.server);
    return list.finish(await this.connection.rows(`SELECT ${list.sql} FROM ${table} ${tail}`));
  }

  /** In strict mode, but for rows that only a lax server can hold. */
  async insert(table: string, columns: readonly Column[], rows: readonly Row[]): Promise<void> {
    const writers = columns.map((each) => literalWriter(each, this.connection.server));
    for (const lax of [true, false]) {
      await this.connection.run(`SET sql_mode = '${lax ? LAX_SQL_MODE : SQL_MODE}'`);
      const tuples = rows
        .filter((row) => row.includes(INVALID_ENUM) === lax)
        .map((row) => `(${row.map((value, index) => (value === null ? 'NULL' : writers[index](value)))})`);
      if (tuples.length > 0) await this.connection.run(`INSERT INTO ${table} VALUES ${tuples}`);
    }
  }

  [Symbol.dispose]() {
    this.connection.close();
    this.db.close();
  }
}
