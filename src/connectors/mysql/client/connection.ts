import { hash, randomUUID } from 'node:crypto';
import { hostAndPort, type ServerAddress } from '../../../model/address.ts';
import { Fault } from '../../../model/fault.ts';
import type { PackedRows, Packing } from '../../../model/packed-rows.ts';
import { type Bytes, type Row, utf8Bytes, utf8Text } from '../../../model/value.ts';
import { freeDeadBuffers } from '../../../runtime/dead-buffers.ts';
import { Scope } from '../../../runtime/waiting.ts';
import { ConnectionBudget, type Purpose, type Reuse, type ServerLimits, type Slot } from './connection-budget.ts';
import { connectionFault, isFailover, ServerFault } from './errors.ts';
import { type Result, ResultReader } from './result-reader.ts';
import { quoteText } from './sql.ts';
import { type PacketHandler, Wire } from './wire.ts';

// Budgets are process-wide, so that every pipeline, publisher and feed shares one limit for each server.

const budgets = new Map<string, ConnectionBudget<Connection>>();

function budgetAt(server: string): ConnectionBudget<Connection> {
  const name = server.toLowerCase();
  const known = budgets.get(name);
  if (known) return known;
  const isSameServer = (other: ConnectionBudget<Connection>) =>
    other === budget || (other.openCount > 0 && other.limits?.identity === (budget.limits?.identity ?? null));
  const budget: ConnectionBudget<Connection> = new ConnectionBudget(
    () => [...budgets.values()].filter(isSameServer).length,
  );
  budgets.set(name, budget);
  return budget;
}

export const budgetOf = (address: ServerAddress): ConnectionBudget<Connection> => budgetAt(hostAndPort(address));

/** Takes the config's limits by `host:port`. Every other server goes back to its default. */
export function setStatedLimits(limits: ReadonlyMap<string, number>): void {
  for (const budget of budgets.values()) budget.stated = null;
  for (const [server, limit] of limits) budgetAt(server).stated = limit;
  for (const budget of budgets.values()) budget.review();
}

export interface ServerFacts {
  readonly flavor: 'mariadb' | 'mysql';
  /** 10.11.4 is 101104. */
  readonly version: number;
  readonly maxPacketBytes: number;
  readonly connectionId: number;
}

export interface ConnectionOptions {
  /** What it counts as in the server's connection budget. By default `query`. */
  readonly purpose?: Purpose;
  readonly multipleStatements?: boolean;
  /** Statements to run once after logging in. */
  readonly setup?: readonly Bytes[];
  /** How long the server may stay silent, unless a call sets another limit. */
  readonly silenceMs?: number;
}

/** Both modes accept every date and id that a source can hold. `SQL_MODE` is strict, so nothing is truncated. */
export const LAX_SQL_MODE = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION';
export const SQL_MODE = `STRICT_ALL_TABLES,${LAX_SQL_MODE}`;

// The lock timeouts are well below the silence limit, so a lock wait ends with the server's own error.
// MariaDB would turn a long IN list into a join, for which it may scan the table.
const SESSION = `SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', sql_mode = '${SQL_MODE}',
  autocommit = 1, sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_big_selects = 1, sql_auto_is_null = 0,
  sql_quote_show_create = 1, completion_type = 0, lock_wait_timeout = 10, innodb_lock_wait_timeout = 10, net_write_timeout = 3600
  /*M! , in_predicate_conversion_threshold = 0 */`;
const SILENCE_MS = 30_000;
/** Small, so that rows are garbage collected while they are still young. */
const STREAM_CHUNK_BYTES = 128 * 1024;
const COM_INIT_DB = '\x02';
const COM_QUERY = '\x03';

/** Gathers the packets of a streamed answer into chunks. */
interface Chunker<Chunk> {
  readonly onPacket: PacketHandler;
  /** Whether reading must pause until `take` has been called. */
  isReady(): boolean;
  take(isLast: boolean): Chunk[];
}

/** A session whose statements and cells are Bytes, in UTC, whatever the server's defaults. One call at a time. */
export class Connection implements Disposable {
  readonly wire: Wire;
  readonly server: ServerFacts;
  readonly #silenceMs: number;

  private constructor(wire: Wire, server: ServerFacts, silenceMs: number) {
    this.#silenceMs = silenceMs;
    this.wire = wire;
    this.server = server;
  }

  /** Waits for room in the server's budget. Aborting the signal closes the connection, then or later. */
  static async open(address: ServerAddress, signal: AbortSignal, options: ConnectionOptions = {}): Promise<Connection> {
    const slot = await budgetOf(address).take({ purpose: options.purpose ?? 'query', address, signal });
    return Connection.openIn(slot, address, signal, options);
  }

  /** The slot is released when the connection closes, or fails to open. */
  static async openIn(slot: Slot<Connection>, address: ServerAddress, signal: AbortSignal, options: ConnectionOptions) {
    const { silenceMs = SILENCE_MS } = options;
    const budget = budgetOf(address);
    let wire: Wire | undefined;
    try {
      wire = await Wire.open(address, options.multipleStatements ?? false, signal);
      wire.onClose = () => budget.release(slot);
      await send(wire, SESSION, silenceMs);
      const [server, limits] = await readFacts(wire, silenceMs);
      budget.learn(slot, address.user, limits);
      const noTimeLimit = `SET ${server.flavor === 'mysql' ? 'max_execution_time' : 'max_statement_time'} = 0`;
      for (const statement of [noTimeLimit, ...(options.setup ?? [])]) await send(wire, statement, silenceMs);
      slot.connection = new Connection(wire, server, silenceMs);
      return slot.connection;
    } catch (error) {
      if (error instanceof Fault && error.code === 'unreachable' && !address.outage?.leftMs) budget.loginFault = error;
      wire?.close();
      budget.release(slot);
      throw error;
    }
  }

  get isReusable(): boolean {
    return this.wire.isOpen && !this.wire.isHanging;
  }

  /** Hands an idle connection to another pool with the same account, as if that pool had opened it. */
  async moveTo(address: ServerAddress, signal: AbortSignal): Promise<void> {
    const isElsewhere = address.database !== '' && address.database !== this.wire.address.database;
    this.wire.bind(address, signal);
    if (!isElsewhere) return;
    try {
      await this.wire.request(COM_INIT_DB + utf8Bytes(address.database), this.#silenceMs, () => true);
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** One result for each statement. `silenceMs` of 0 waits for ever. */
  run(sql: Bytes, silenceMs = this.#silenceMs): Promise<Result[]> {
    return send(this.wire, sql, silenceMs);
  }

  /** The last statement's rows. */
  async rows(sql: Bytes, silenceMs = this.#silenceMs): Promise<Row[]> {
    return (await this.run(sql, silenceMs)).at(-1)?.rows ?? [];
  }

  /** Like `rows`, but decodes the cells as UTF-8. For names and other server metadata. */
  async textRows(sql: Bytes, silenceMs = this.#silenceMs): Promise<(string | null)[][]> {
    const rows = await this.rows(sql, silenceMs);
    return rows.map((row) => row.map((cell) => (cell === null ? null : utf8Text(cell))));
  }

  /** One SELECT's rows in chunks, read only as fast as they are pulled. Leaving early closes the connection. */
  stream(sql: Bytes, silenceMs = this.#silenceMs): AsyncGenerator<Row[]> {
    const reader = new ResultReader();
    let waitingBytes = 0;
    return this.#pull(sql, silenceMs, {
      onPacket(buffer, start, end) {
        waitingBytes += end - start + 64;
        return reader.take(buffer, start, end);
      },
      isReady: () => waitingBytes >= STREAM_CHUNK_BYTES,
      take() {
        waitingBytes = 0;
        const rows = (reader.results[0] ?? reader).rows.splice(0);
        return rows.length > 0 ? [rows] : [];
      },
    });
  }

  /** Like `stream`, but decodes nothing. Only the last batch may be short of full. */
  streamPacked(sql: Bytes, packing: Packing, silenceMs = this.#silenceMs): AsyncGenerator<PackedRows> {
    const full: PackedRows[] = [];
    let open: PackedRows | null = null;
    const reader = new ResultReader((buffer, start, end) => {
      open ??= packing.begin();
      open.copy(buffer, start, end);
      if (!packing.isFull(open)) return;
      freeDeadBuffers(open.bytes);
      full.push(open);
      open = null;
    });
    return this.#pull(sql, silenceMs, {
      onPacket: (buffer, start, end) => reader.take(buffer, start, end),
      isReady: () => full.length > 0,
      take: (isLast) => (isLast && open ? [...full, open] : full.splice(0)),
    });
  }

  async *#pull<Chunk>(sql: Bytes, silenceMs: number, chunker: Chunker<Chunk>): AsyncGenerator<Chunk> {
    let finished = false;
    let wake = () => {};
    const request = this.wire.request(COM_QUERY + sql, silenceMs, (buffer, start, end) => {
      const isLast = chunker.onPacket(buffer, start, end);
      if (!isLast && chunker.isReady()) {
        this.wire.pause();
        wake();
      }
      return isLast;
    });
    const finish = () => {
      finished = true;
      wake();
    };
    request.then(finish, finish);
    try {
      while (!finished) {
        if (!chunker.isReady()) await new Promise<void>((resolve) => (wake = resolve));
        const chunks = chunker.take(false);
        this.wire.resume();
        yield* chunks;
      }
      await request;
      yield* chunker.take(true);
    } finally {
      if (!finished) this.close();
    }
  }

  close(): void {
    this.wire.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

async function send(wire: Wire, sql: Bytes, silenceMs: number): Promise<Result[]> {
  const reader = new ResultReader();
  await wire.request(COM_QUERY + sql, silenceMs, (buffer, start, end) => reader.take(buffer, start, end));
  return reader.results;
}

async function readFacts(wire: Wire, silenceMs: number): Promise<[ServerFacts, ServerLimits]> {
  const sql = `SELECT @@version, @@max_allowed_packet, CONNECTION_ID(), @@max_connections, @@max_user_connections,
    @@hostname, @@port, @@datadir, @@global.server_id`;
  const [result] = await send(wire, sql, silenceMs);
  const [version, maxPacket, connectionId, most, mostOfUser, ...identity] = result?.rows[0] ?? [];
  const [major = 0, minor = 0, patch = 0] = (version ?? '').split('.').map((part) => Number.parseInt(part, 10));
  return [
    {
      flavor: version?.includes('MariaDB') ? 'mariadb' : 'mysql',
      version: major * 10_000 + minor * 100 + patch,
      maxPacketBytes: Number(maxPacket),
      connectionId: Number(connectionId),
    },
    { identity: JSON.stringify(identity), maxConnections: Number(most), maxUserConnections: Number(mostOfUser) },
  ];
}

/**
 * Lends at most `size` connections at once, within the server's budget. Idle connections belong to the budget, which
 * may close them or hand them to another pool. Aborting the signal closes those that this pool used last.
 */
export class Pool {
  readonly address: ServerAddress;
  readonly signal: AbortSignal;
  /** Runs before each loan, and refuses it by throwing. */
  beforeUse = () => {};
  /** Runs before a connection to this address is used, also one that is not the pool's, and refuses it by throwing. */
  admit: ((connection: Connection) => Promise<void>) | null = null;
  readonly #options: ConnectionOptions;
  readonly #budget: ConnectionBudget<Connection>;
  readonly #reuse: Reuse;
  readonly #lent = new Set<Connection>();
  readonly #waiting: (() => void)[] = [];
  #free: number;

  constructor(address: ServerAddress, size: number, signal: AbortSignal, options: ConnectionOptions = {}) {
    this.address = address;
    this.signal = signal;
    this.#free = size;
    this.#options = options;
    this.#budget = budgetOf(address);
    const { user, password, tls } = address;
    const { multipleStatements, setup, silenceMs } = options;
    const kind = hash('sha256', JSON.stringify([user, password, tls, multipleStatements, setup, silenceMs]));
    this.#reuse = { pool: this, kind };
  }

  /** Call after another connection to the server was lost. These may be dead too, and slow to time out. */
  closeAll(): void {
    this.#budget.closeIdleOf(this);
    for (const connection of [...this.#lent]) connection.close();
  }

  /** `work` must leave the session as it found it, or close it. */
  async use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    const { address, signal } = this;
    let slot: Slot<Connection> | undefined;
    try {
      this.beforeUse();
      // During an outage drill, a pipeline must not keep working on other pipelines' connections.
      const reuse = address.outage?.leftMs ? { pool: this, kind: '' } : this.#reuse;
      // A fault of its previous user can close an idle connection between the grant and this line.
      do slot = await this.#budget.take({ purpose: this.#options.purpose ?? 'query', address, signal, reuse });
      while (slot.connection && !slot.connection.wire.isOpen);
      const idle = slot.connection;
      const connection = idle ?? (await Connection.openIn(slot, address, signal, this.#options));
      this.#lent.add(connection);
      if (idle && slot.idle?.pool !== this) await connection.moveTo(address, signal);
      if (this.admit) await this.admit(connection);
      return await work(connection);
    } catch (error) {
      // The address may lead to the new primary by now, and this connection never will.
      if (isFailover(error)) slot?.connection?.close();
      throw error;
    } finally {
      if (slot?.connection) this.#lent.delete(slot.connection);
      if (slot?.connection?.wire.isOpen) this.#budget.keepIdle(slot, this.#reuse);
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    }
  }
}

const PROBE_TIMEOUT_MS = 5000;

/** Returns a health check, which throws unless the server answers in time. */
export function serverProbe(address: ServerAddress, signal: AbortSignal): () => Promise<void> {
  let kept: { pool: Pool; scope: Scope } | null = null;
  return async () => {
    const scope = kept?.scope ?? new Scope(signal);
    kept ??= { pool: new Pool({ ...address, database: '' }, 1, scope.signal, { purpose: 'brief' }), scope };
    const giveUp = () =>
      scope.abort(connectionFault(new Error(`it sent nothing for ${PROBE_TIMEOUT_MS / 1000} s`), address));
    const timer = setTimeout(giveUp, PROBE_TIMEOUT_MS);
    try {
      await kept.pool.use((connection) => connection.run('DO 0'));
    } catch (error) {
      scope.abort();
      throw error;
    } finally {
      clearTimeout(timer);
      if (scope.signal.aborted) kept = null;
    }
  };
}

/** Compares servers with a named lock. Two addresses can lead to one server, and two servers can share every id. */
export async function onSameServer(one: Connection, other: Connection): Promise<boolean> {
  const lock = quoteText(`tandem-${randomUUID()}`);
  try {
    await one.run(`DO GET_LOCK(${lock}, 0)`);
    const [[holder] = []] = await other.rows(`SELECT IS_USED_LOCK(${lock})`);
    await one.run(`DO RELEASE_LOCK(${lock})`);
    return Boolean(holder);
  } catch (error) {
    // Some clusters have no named locks.
    if (error instanceof ServerFault && error.kind !== 'transient') return false;
    throw error;
  }
}
