import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Database } from './database.ts';
import { tool } from './scratch.ts';

export interface SysbenchSize {
  tables: number;
  /** In each table. */
  rows: number;
}

/** sysbench's `oltp_write_only` on one database. Each transaction makes four changes. */
export class Sysbench {
  readonly #db: Database;
  readonly #size: SysbenchSize;

  constructor(db: Database, size: SysbenchSize) {
    this.#db = db;
    this.#size = size;
  }

  get tables(): string[] {
    return Array.from({ length: this.#size.tables }, (_, n) => `sbtest${n + 1}`);
  }

  /** Creates and fills the tables. */
  prepare() {
    return this.#start('prepare', ['--threads=2']).ended;
  }

  /** Commits this many transactions. Later `args` override the defaults. */
  run(transactions: number, args: string[] = []) {
    return this.#start('run', ['--threads=4', '--time=0', `--events=${transactions}`, ...args]).ended;
  }

  /** Writes at a steady rate until stopped. `stop` throws if the load had failed. */
  background(transactionsPerS: number) {
    const { child, ended } = this.#start('run', ['--threads=2', '--time=0', `--rate=${transactionsPerS}`]);
    ended.catch(() => {});
    const kill = () => {
      child.kill('SIGKILL');
      return ended;
    };
    // A commit that it had sent may outlive it, and holds its tables until it is done.
    const stop = async () => {
      await kill();
      await this.#db.query(`LOCK TABLES ${this.tables.map((table) => `${table} WRITE`)}; UNLOCK TABLES`);
    };
    return { stop, [Symbol.asyncDispose]: kill };
  }

  #start(command: string, args: string[]) {
    const child = spawn(tool('sysbench'), [
      'oltp_write_only',
      '--db-driver=mysql',
      '--mysql-host=127.0.0.1',
      `--mysql-port=${this.#db.server.port}`,
      '--mysql-user=root',
      `--mysql-db=${this.#db.name}`,
      `--tables=${this.#size.tables}`,
      `--table-size=${this.#size.rows}`,
      '--rand-type=uniform',
      '--rand-seed=1',
      ...args,
      command,
    ]);
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => (output += data));
    const kill = () => child.kill('SIGKILL');
    process.once('exit', kill);
    const ended = once(child, 'close').then(([status]) => {
      process.off('exit', kill);
      if (status !== 0 && !child.killed) throw new Error(`sysbench ${command} failed:\n${output}`);
    });
    return { child, ended };
  }
}

/** Each table's `CHECKSUM TABLE` and row count: quick enough for millions of rows, and the server's own work. */
export async function checksums(db: Database, tables: string[]): Promise<Record<string, string>> {
  const sums = {};
  for (const table of tables) {
    const [[, sum]] = await db.rows('CHECKSUM TABLE ?? EXTENDED', [table]);
    sums[table] = `${await db.value('SELECT COUNT(*) FROM ??', [table])} rows, checksum ${sum}`;
  }
  return sums;
}
