import { setTimeout } from 'node:timers/promises';
import type { Schemas } from '../../change/catalog.ts';
import { Fault } from '../../change/fault.ts';
import type { Key } from '../../change/key.ts';
import type { KeyedShape } from '../../change/table.ts';
import type { Row } from '../../change/value.ts';
import { Scope, Wakeup } from '../../change/waiting.ts';
import type { Connection } from '../connection.ts';
import { hasErrno } from '../errors.ts';
import { scanTail } from '../key-sql.ts';
import { quoteName } from '../sql.ts';
import { selectList } from '../values/select.ts';
import { ER_LOCK_WAIT_TIMEOUT, type Lock, type Locks } from './locks.ts';

const WATCH_MS = 3000;
const SILENCE_MS = 10_000;

export interface ScannerParts {
  /** Each has its read view open, and a savepoint named `scan`. */
  readonly readers: readonly Connection[];
  readonly schemas: Schemas;
  readonly locks: Locks;
  /** Whether every table stays locked until the snapshot ends. */
  readonly locked: boolean;
  readonly signal: AbortSignal;
}

/** Lends a snapshot's connections to scans, one at a time each. */
export class Scanner {
  readonly #parts: ScannerParts;
  readonly #idle: Connection[];
  readonly #returned = new Wakeup();

  constructor(parts: ScannerParts) {
    this.#parts = parts;
    this.#idle = [...parts.readers];
  }

  async *scan(shape: KeyedShape, after: Key | null): AsyncGenerator<Row[]> {
    const { schemas, locks, locked } = this.#parts;
    const schema = schemas.get(shape.name);
    const reader = await this.#borrow();
    let lock: Lock | null = null;
    try {
      const plain = schema?.transactional === false;
      // Without the privilege, the SELECT's own lock still keeps out everything but appended rows.
      if (plain && !locked) lock = await locks.lockTables([shape.name]);
      const list = selectList(shape.columns, reader.server);
      const tail = scanTail(shape, schema, after, reader.server);
      // A writer that waits for our lock would otherwise go ahead of the SELECT, and the two wait for each other.
      const sql = `SELECT ${plain ? 'HIGH_PRIORITY ' : ''}${list.sql} FROM ${quoteName(shape.name)} ${tail}`;
      for await (const rows of this.#watched(reader, reader.stream(sql, 0))) yield list.finish(rows);
    } catch (error) {
      throw hasErrno(error, ER_LOCK_WAIT_TIMEOUT) ? await locks.timedOut(`a read lock on ${shape.name}`) : error;
    } finally {
      await Promise.all([lock?.release(), this.#giveBack(reader)]);
    }
  }

  async #borrow(): Promise<Connection> {
    const { readers, signal } = this.#parts;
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
    // This frees the table's metadata lock, behind which an ALTER, and then every writer, would wait for the whole copy.
    await reader.run('ROLLBACK TO SAVEPOINT scan').catch(() => reader.close());
    this.#idle.push(reader);
    this.#returned.notify();
  }

  /** A sort may be silent for hours. So silence counts only while the server says that it is not working on the scan. */
  async *#watched(reader: Connection, chunks: AsyncIterable<Row[]>): AsyncGenerator<Row[]> {
    using scope = new Scope(this.#parts.signal);
    let chunkCount = 0;
    let pulling = true;
    const watch = async () => {
      for (let limitMs = 0; ; ) {
        const seen = chunkCount;
        await setTimeout(WATCH_MS, null, { signal: scope.signal });
        const stuck = pulling && chunkCount === seen && !(await this.#isWorking(reader));
        scope.signal.throwIfAborted();
        if (stuck !== limitMs > 0) {
          limitMs = stuck ? SILENCE_MS : 0;
          reader.wire.limitSilence(limitMs);
        }
      }
    };
    watch().catch(() => {});
    for await (const rows of chunks) {
      chunkCount++;
      pulling = false;
      yield rows;
      pulling = true;
    }
  }

  async #isWorking({ server }: Connection): Promise<boolean> {
    const sql = `SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = ${server.connectionId}
      AND COMMAND = 'Query' AND COALESCE(STATE, '') NOT IN ('Writing to net', 'Sending to client')`;
    const rows = await this.#parts.locks.ask((connection) => connection.rows(sql)).catch(() => []);
    return rows.length > 0;
  }
}
