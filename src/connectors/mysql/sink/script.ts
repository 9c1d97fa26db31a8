import type { Bytes } from '../../../model/value.ts';
import { type Connection, SQL_MODE } from '../client/connection.ts';
import type { Result } from '../client/result-reader.ts';
import { rowFault } from './table-statements.ts';
import { UTC } from './time-zones.ts';

export const USUAL_SESSION = `SET sql_mode = '${SQL_MODE}', time_zone = '${UTC}'`;

const REQUEST_BYTES = 4 * 1024 * 1024;
export const PACKET_MARGIN_BYTES = 64;
export const WRITE_SILENCE_MS = 60_000;

/** Thrown when a statement did not match as many rows as it was meant to. The transaction must be rolled back. */
export const ROWS_MISSING = new Error('an update matched too few rows');

interface Request {
  sql: Bytes;
  /** For each statement, how many rows it must match, if that is known. */
  readonly rows: (number | undefined)[];
}

/** Gathers statements, and sends them in as few requests as the server's packet limit allows. */
export class Script {
  readonly connection: Connection;
  readonly #packetBytes: number;
  #requests: Request[] = [];

  constructor(connection: Connection) {
    this.connection = connection;
    this.#packetBytes = connection.server.maxPacketBytes - PACKET_MARGIN_BYTES;
  }

  /** Takes one statement. */
  add(statement: Bytes, rows?: number): void {
    if (statement.length > this.#packetBytes) {
      throw rowFault(
        `The row needs ${statement.length} bytes, and the target's max_allowed_packet is ${this.connection.server.maxPacketBytes}.`,
      );
    }
    const open = this.#requests.at(-1);
    if (open && open.sql.length + statement.length < Math.min(REQUEST_BYTES, this.#packetBytes)) {
      open.sql += `;${statement}`;
      open.rows.push(rows);
    } else this.#requests.push({ sql: statement, rows: [rows] });
  }

  /** Adds as many statements as it takes to hold the items. */
  addList<T>(head: Bytes, items: readonly T[], format: (item: T) => Bytes, tail: Bytes): void {
    const room = Math.min(REQUEST_BYTES, this.#packetBytes) - head.length - tail.length;
    let list = '';
    for (const item of items) {
      const sql = format(item);
      if (list && list.length + sql.length >= room) {
        this.add(head + list + tail);
        list = '';
      }
      list = list ? `${list},${sql}` : sql;
    }
    if (list) this.add(head + list + tail);
  }

  /** Gives a result for each statement. */
  async flush(): Promise<Result[]> {
    const results: Result[][] = [];
    for (const { sql, rows } of this.#requests.splice(0)) {
      const some = await this.connection.run(sql, WRITE_SILENCE_MS);
      if (rows.some((count, at) => count !== undefined && count !== some[at]?.affectedRows)) throw ROWS_MISSING;
      results.push(some);
    }
    return results.flat();
  }

  /** Call to continue after a failed statement. Discards what was not sent, and restores the session's settings. */
  reset(): void {
    this.#requests = [];
    this.add(USUAL_SESSION);
  }
}
