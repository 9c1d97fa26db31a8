import type { Bytes } from '../../change/value.ts';
import type { Connection } from '../connection.ts';
import type { Result } from '../result-reader.ts';
import { rowFault } from './table-statements.ts';

const REQUEST_BYTES = 4 * 1024 * 1024;
const PACKET_MARGIN_BYTES = 64;

/** Gathers statements, and sends them in as few requests as the server's packet limit allows. */
export class Script {
  readonly connection: Connection;
  readonly #packetBytes: number;
  #requests: Bytes[] = [];
  #open: Bytes = '';

  constructor(connection: Connection) {
    this.connection = connection;
    this.#packetBytes = connection.server.maxPacketBytes - PACKET_MARGIN_BYTES;
  }

  add(statement: Bytes): void {
    if (statement.length > this.#packetBytes) {
      throw rowFault(
        `The row needs ${statement.length} bytes, and the target's max_allowed_packet is ${this.connection.server.maxPacketBytes}.`,
      );
    }
    if (this.#open && this.#open.length + statement.length >= Math.min(REQUEST_BYTES, this.#packetBytes)) this.#close();
    this.#open = this.#open ? `${this.#open};${statement}` : statement;
  }

  /** Adds as many statements as it takes to hold the items. */
  addList<T>(head: Bytes, items: readonly T[], spell: (item: T) => Bytes, tail: Bytes): void {
    const room = Math.min(REQUEST_BYTES, this.#packetBytes) - head.length - tail.length;
    let list = '';
    for (const item of items) {
      const sql = spell(item);
      if (list && list.length + sql.length >= room) {
        this.add(head + list + tail);
        list = '';
      }
      list = list ? `${list},${sql}` : sql;
    }
    if (list) this.add(head + list + tail);
  }

  /** Gives the last statement's result. */
  async flush(): Promise<Result | undefined> {
    this.#close();
    let last: Result | undefined;
    for (const request of this.#requests.splice(0))
      last = (await this.connection.run(request, WRITE_SILENCE_MS)).at(-1);
    return last;
  }

  #close(): void {
    if (this.#open) this.#requests.push(this.#open);
    this.#open = '';
  }
}

const WRITE_SILENCE_MS = 60_000;
