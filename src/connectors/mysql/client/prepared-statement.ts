import { CellWriter } from '../../../model/packed-rows.ts';
import type { Bytes } from '../../../model/value.ts';
import type { Connection } from './connection.ts';
import { type Result, ResultReader } from './result-reader.ts';
import { HEADER_BYTES } from './wire.ts';

const COM_STMT_PREPARE = '\x16';
const COM_STMT_EXECUTE = '\x17';
const COM_STMT_CLOSE = '\x19';
/** No cursor, and one iteration. */
const RUN_ONCE = '\0\x01\0\0\0';
const TYPES_FOLLOW = '\x01';
const EOF_PACKET = 0xfe;
const PREPARE_SILENCE_MS = 30_000;

/** The server reads `text` in the connection's charset, and takes `bytes` as they are. */
export const PARAMETER_TYPES = { text: '\xfd\0', bytes: '\xfc\0' } as const;

const ID_AT = HEADER_BYTES + COM_STMT_EXECUTE.length;
const NO_ID = '\0\0\0\0';
const EXECUTION_START = '\0'.repeat(HEADER_BYTES) + COM_STMT_EXECUTE + NO_ID + RUN_ONCE;

/** A new buffer for each request would cost page faults, and wait long for the garbage collector. */
const buffers = new WeakMap<Connection, CellWriter>();

/** The request for one execution. Each value is sent with its length, so nothing is escaped or parsed. */
export class Execution {
  /** Takes the parameters that are not NULL, in order. */
  readonly values: CellWriter;
  readonly #nulls: Buffer;

  /** `types` has one of `PARAMETER_TYPES` for each placeholder. It overwrites the connection's last execution. */
  constructor(connection: Connection, types: Bytes) {
    this.#nulls = Buffer.alloc(Math.ceil(types.length / PARAMETER_TYPES.text.length / 8));
    const head = EXECUTION_START + this.#nulls.toString('latin1') + TYPES_FOLLOW + types;
    this.values = buffers.get(connection) ?? new CellWriter(head.length);
    buffers.set(connection, this.values);
    this.values.clear();
    this.values.copy(Buffer.from(head, 'latin1'));
  }

  setNull(parameter: number): void {
    this.#nulls[parameter >> 3] = (this.#nulls[parameter >> 3] as number) | (1 << (parameter & 7));
  }

  packetFor(statementId: number): Buffer {
    const packet = this.values.written;
    packet.writeUInt32LE(statementId, ID_AT);
    this.#nulls.copy(packet, EXECUTION_START.length);
    return packet;
  }
}

/** Each connection keeps only the statement that it ran last, which bounds what the server holds for it. */
const prepared = new WeakMap<Connection, { readonly sql: Bytes; readonly id: number }>();

/**
 * Runs a statement that has placeholders and gives no rows. It must name the database of each table, because a prepared
 * statement stays with the database that it was prepared in, and an idle connection can move to another.
 */
export async function runPrepared(
  connection: Connection,
  sql: Bytes,
  execution: Execution,
  silenceMs: number,
): Promise<Result | undefined> {
  const last = prepared.get(connection);
  const id = last?.sql === sql ? last.id : await prepare(connection, sql);
  const reader = new ResultReader();
  const request = execution.packetFor(id);
  await connection.wire.request(request, silenceMs, (buffer, start, end) => reader.take(buffer, start, end));
  return reader.results[0];
}

async function prepare(connection: Connection, sql: Bytes): Promise<number> {
  await closeStatement(connection);
  let id: number | undefined;
  // The first packet has the id. One follows for each placeholder, and then an EOF packet.
  await connection.wire.request(COM_STMT_PREPARE + sql, PREPARE_SILENCE_MS, (buffer, start) => {
    id ??= buffer.readUInt32LE(start + 1);
    return buffer[start] === EOF_PACKET;
  });
  if (id === undefined) throw new Error('the server prepared a statement without an id');
  prepared.set(connection, { sql, id });
  return id;
}

/** Frees the memory that the connection's statement takes on both sides, if it has one. */
export function closePrepared(connection: Connection): Promise<void> {
  buffers.delete(connection);
  return closeStatement(connection);
}

async function closeStatement(connection: Connection): Promise<void> {
  const last = prepared.get(connection);
  if (!last) return;
  prepared.delete(connection);
  const id = Buffer.alloc(NO_ID.length);
  id.writeUInt32LE(last.id);
  await connection.wire.request(COM_STMT_CLOSE + id.toString('latin1'), PREPARE_SILENCE_MS, null);
}
