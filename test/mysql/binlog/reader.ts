import { MysqlChangeLog } from '../../../src/connectors/mysql/binlog/mysql-change-log.ts';
import { Pool } from '../../../src/connectors/mysql/client/connection.ts';
import { MysqlCatalog } from '../../../src/connectors/mysql/schema/mysql-catalog.ts';
import { MysqlSnapshotSource } from '../../../src/connectors/mysql/snapshot/mysql-snapshot-source.ts';
import type { LogBatch } from '../../../src/model/change.ts';
import type { Database } from '../../support/database.ts';
import { scratchFolder } from '../../support/scratch.ts';
import type { Server } from '../../support/server.ts';
import { until } from '../../support/until.ts';

const silent = { debug() {}, info() {}, warn() {}, error() {} };
let nextServerId = 1000;

/** `+t 1,a` for an insert, `-t 1,a` for a delete, `~t 1,b` for an update, `create t` for a schema change. */
export function lines(batches: LogBatch[]): string[] {
  return batches.flatMap(({ changes, schemaChange, unloggedRows }) => [
    ...(unloggedRows ? ['unlogged'] : []),
    ...(schemaChange?.effects.map(({ action, table }) => `${action} ${table}`) ?? []),
    ...changes.map(
      ({ shape, before, after }) => `${before ? (after ? '~' : '-') : '+'}${shape.name} ${after ?? before}`,
    ),
  ]);
}

/** Consumes a change log as the engine does: it keeps the last resumable position, and can stop and carry on. */
export class Reader {
  readonly serverId: number;
  readonly spoolDir: string;
  readonly log: MysqlChangeLog;
  readonly catalog: MysqlCatalog;
  readonly snapshots: MysqlSnapshotSource;
  position: string;
  wants = (table: string) => !table.includes('.');
  #lifetime = new AbortController();
  #stream: AsyncIterator<LogBatch> | null = null;
  #reading = new AbortController();

  constructor(address, { serverId = nextServerId++, spoolDir = scratchFolder('spool'), batchBytes = undefined } = {}) {
    const pool = new Pool(address, 2, this.#lifetime.signal);
    this.serverId = serverId;
    this.spoolDir = spoolDir;
    this.log = new MysqlChangeLog(pool, { serverId, spoolDir, batchBytes, keepsEncoded: true, log: silent });
    this.catalog = new MysqlCatalog(pool);
    this.snapshots = new MysqlSnapshotSource(pool, this.catalog);
  }

  /** Starts at the present, and has read its first heartbeat or events. */
  static async start(address, options?) {
    const reader = new Reader(address, options);
    reader.position = (await reader.snapshots.start(10_000, reader.#lifetime.signal)).position;
    do await reader.next();
    while (!reader.log.describe(reader.position).match(/^\S+\.\d+:/));
    return reader;
  }

  async next(): Promise<LogBatch> {
    this.#stream ??= this.log
      .read(this.position, (table) => this.wants(table), this.#reading.signal)
      [Symbol.asyncIterator]();
    try {
      const { value, done } = await this.#stream.next();
      if (done) throw new Error('the log ended without a fault');
      if (value.resumable) this.position = value.position;
      return value;
    } catch (error) {
      this.#stream = null;
      throw error;
    }
  }

  /** Every batch up to the present. */
  async batches(): Promise<LogBatch[]> {
    const head = await this.log.head();
    const batches = [];
    do batches.push(await this.next());
    while (!this.log.covers(this.position, head));
    return batches;
  }

  async lines() {
    return lines(await this.batches());
  }

  /** Reads until it fails, and gives the fault with what came before it. */
  async failure() {
    const batches = [];
    try {
      for (
        let quiet = 0;
        quiet < 20;
        quiet = batches.at(-1).changes.length > 0 || batches.at(-1).large ? 0 : quiet + 1
      ) {
        batches.push(await this.next());
      }
    } catch (error) {
      const { kind, code, message, next } = error;
      return { kind, code, message, next, lines: lines(batches) };
    }
    throw new Error(`The reader did not fail. It read: ${lines(batches).slice(0, 10)}`);
  }

  /** The next read starts again from `position`. */
  async stop() {
    this.#reading.abort();
    this.#reading = new AbortController();
    await this.#stream?.return();
    this.#stream = null;
  }

  async [Symbol.asyncDispose]() {
    await this.stop();
    this.#lifetime.abort();
  }
}

/** A SELECT of the numbers from 1 to `count`, as column `n`. */
export function numbers(count: number): string {
  const digit = `(SELECT 0 d ${[1, 2, 3, 4, 5, 6, 7, 8, 9].map((d) => `UNION ALL SELECT ${d}`).join(' ')})`;
  const places = Array.from({ length: Math.max(1, Math.ceil(Math.log10(count))) }, (_, place) => place);
  const n = `1 + ${places.map((place) => `d${place}.d * ${10 ** place}`).join(' + ')}`;
  return `(SELECT ${n} AS n FROM ${places.map((place) => `${digit} d${place}`)} WHERE ${n} <= ${count}) numbers`;
}

export async function logFiles(db: Database): Promise<string[]> {
  return (await db.rows('SHOW BINARY LOGS')).map(([file]) => file);
}

/** Leaves only the newest file. A server keeps a file while a reader or crash recovery may need it. */
export async function purgeLogs(db: Database) {
  await until('the logs to be purged', async () => {
    await db.query('PURGE BINARY LOGS TO ?', [(await logFiles(db)).at(-1)]);
    return (await logFiles(db)).length === 1;
  });
}

export async function dumpThreads(server: Server): Promise<number[]> {
  const sql = "SELECT ID FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
  return (await server.admin.rows(sql)).map(([id]) => id);
}

export async function endDumps(server: Server) {
  await until('the dump threads to end', async () => {
    const threads = await dumpThreads(server);
    for (const id of threads) await server.admin.query(`KILL ${id}`);
    return threads.length === 0;
  });
}
