import { setTimeout } from 'node:timers/promises';
import { Fault } from '../../../model/fault.ts';
import type { Key } from '../../../model/key.ts';
import type { PackedRows, Packing } from '../../../model/packed-rows.ts';
import type { KeyedShape, Schemas } from '../../../model/table.ts';
import type { Bytes, Row } from '../../../model/value.ts';
import { Scope, Wakeup } from '../../../runtime/waiting.ts';
import { Connection } from '../client/connection.ts';
import { hasErrno, ServerFault } from '../client/errors.ts';
import { quoteName } from '../client/sql.ts';
import { scanTail } from '../rows/key-sql.ts';
import { hasMark, type SelectList, selectList } from '../values/select.ts';
import type { HeldLock } from './held-lock.ts';
import { ER_LOCK_WAIT_TIMEOUT, type Locks, SCAN_MARK } from './locks.ts';

const WATCH_MS = 2000;
const SILENCE_MS = 5000;

/**
 * Watches the stream of a SELECT that may sort for hours before it sends a row. The silence limit applies only while
 * a second connection finds that the server is not working on the query, or cannot reach the server.
 */
async function* watched<Chunk>(
  reader: Connection,
  stream: AsyncIterable<Chunk>,
  signal: AbortSignal,
): AsyncGenerator<Chunk> {
  using scope = new Scope(signal);
  let chunks = 0;
  let pulling = true;
  const watch = async () => {
    for (let limited = false; ; ) {
      const seen = chunks;
      await setTimeout(WATCH_MS, null, { signal: scope.signal });
      const stuck = pulling && chunks === seen && (await isUnattended(reader, scope.signal));
      scope.signal.throwIfAborted();
      if (stuck !== limited) reader.wire.limitSilence(stuck ? SILENCE_MS : 0);
      limited = stuck;
    }
  };
  // It ends only with the scope.
  watch().catch(() => {});
  for await (const rows of stream) {
    chunks++;
    pulling = false;
    yield rows;
    pulling = true;
  }
}

async function isUnattended({ wire, server }: Connection, signal: AbortSignal): Promise<boolean> {
  try {
    using connection = await Connection.open(wire.address, signal, { purpose: 'brief' });
    const working =
      await connection.rows(`SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = ${server.connectionId}
      AND COMMAND = 'Query' AND COALESCE(STATE, '') NOT IN ('Writing to net', 'Sending to client')`);
    return working.length === 0;
  } catch (error) {
    // A server that refuses, as when it has no connection to spare, is alive.
    return !(error instanceof ServerFault) && !(error instanceof Fault && error.code === 'connections_busy');
  }
}

async function* finishedRows(reader: Connection, sql: Bytes, list: SelectList): AsyncGenerator<Row[]> {
  for await (const rows of reader.stream(sql, 0)) yield list.finish(rows);
}

interface ScannerDeps {
  /** Each has its read view open, and a savepoint named `scan`. */
  readonly readers: readonly Connection[];
  readonly schemas: Schemas;
  readonly locks: Locks;
  /** Whether every table stays locked until the snapshot ends. */
  readonly locked: boolean;
  readonly signal: AbortSignal;
}

/** Scans tables on a snapshot's connections. Each connection serves one scan at a time. */
export class Scanner {
  readonly #deps: ScannerDeps;
  readonly #idle: Connection[];
  readonly #returned = new Wakeup();

  constructor(deps: ScannerDeps) {
    this.#deps = deps;
    this.#idle = [...deps.readers];
  }

  scan(shape: KeyedShape, after: Key | null): AsyncGenerator<Row[]> {
    return this.#select(shape, after, finishedRows);
  }

  scanPacked(shape: KeyedShape, after: Key | null, packing: Packing): AsyncGenerator<Row[] | PackedRows> {
    return this.#select(shape, after, async function* (reader, sql, list) {
      if (!list.sendsCanonical) return yield* finishedRows(reader, sql, list);
      for await (const rows of reader.streamPacked(sql, packing, 0))
        yield hasMark(rows.cells) ? list.finish(rows.unpack()) : rows;
    });
  }

  async *#select<Chunk>(
    shape: KeyedShape,
    after: Key | null,
    read: (reader: Connection, sql: Bytes, list: SelectList) => AsyncIterable<Chunk>,
  ): AsyncGenerator<Chunk> {
    const { schemas, locks, locked, signal } = this.#deps;
    const schema = schemas.get(shape.name);
    const reader = await this.#borrow();
    let lock: HeldLock | null = null;
    try {
      const plain = schema?.transactional === false;
      // Without the privilege, the SELECT's own lock still keeps out everything but appended rows.
      if (plain && !locked) lock = await locks.lockTables([shape.name]);
      const list = selectList(shape.columns, reader.server);
      const tail = scanTail(shape, schema, after, reader.server);
      // Without HIGH_PRIORITY, a writer queued behind our lock would go before the SELECT, and they would deadlock.
      const sql = `${SCAN_MARK} ${plain ? 'HIGH_PRIORITY ' : ''}${list.sql} FROM ${quoteName(shape.name)} ${tail}`;
      yield* watched(reader, read(reader, sql, list), signal);
    } catch (error) {
      throw hasErrno(error, ER_LOCK_WAIT_TIMEOUT) ? await locks.timedOut(`a read lock on ${shape.name}`) : error;
    } finally {
      await Promise.all([lock?.release(), this.#giveBack(reader)]);
    }
  }

  /** Lends a connection for other reads of the same view. */
  async use<T>(work: (reader: Connection) => Promise<T>): Promise<T> {
    const reader = await this.#borrow();
    try {
      return await work(reader);
    } finally {
      await this.#giveBack(reader);
    }
  }

  async #borrow(): Promise<Connection> {
    const { readers, signal } = this.#deps;
    const allLost = () => readers.every(({ wire }) => !wire.isOpen);
    for (;;) {
      await this.#returned.until(() => this.#idle.length > 0 || allLost(), signal);
      const reader = this.#idle.pop();
      if (reader?.wire.isOpen) return reader;
      if (!allLost()) continue;
      throw new Fault({
        kind: 'transient',
        code: 'snapshot_lost',
        message: 'The snapshot has lost its connections to the source.',
        next: 'Tandem opens another, and carries on after the rows that it has copied.',
      });
    }
  }

  async #giveBack(reader: Connection): Promise<void> {
    // Frees the table's metadata lock. Otherwise an ALTER, and every writer behind it, would wait for the whole copy.
    await reader.run('ROLLBACK TO SAVEPOINT scan').catch(() => reader.close());
    this.#idle.push(reader);
    this.#returned.notify();
  }
}
