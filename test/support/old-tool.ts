import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import type { Database } from './database.ts';
import { scratchFolder } from './scratch.ts';

const COLUMNS = 'id INT PRIMARY KEY, seller_id INT NOT NULL, v VARCHAR(20)';

/** Creates tables of `(id, seller_id, v)` on both sides, with the triggers that feed the old tool. */
export async function installOldTool(sources: Database[], targets: Database[], tables: string[], guarded: boolean) {
  const log = (table: string, row: string, gone: number) =>
    `INSERT INTO old_log VALUES (NULL, '${table}', ${row}.id, ${row}.seller_id, ${row}.v, ${gone}, FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000))`;
  for (const source of sources) {
    await source.query(`CREATE TABLE old_log (seq INT AUTO_INCREMENT PRIMARY KEY, tbl VARCHAR(20), id INT,
      seller_id INT, v VARCHAR(20), gone BOOL, ms BIGINT)`);
    for (const table of tables) {
      await source.query(`CREATE TABLE ${table} (${COLUMNS});
        CREATE TRIGGER ${table}_i AFTER INSERT ON ${table} FOR EACH ROW ${log(table, 'NEW', 0)};
        CREATE TRIGGER ${table}_u AFTER UPDATE ON ${table} FOR EACH ROW ${log(table, 'NEW', 0)};
        CREATE TRIGGER ${table}_d AFTER DELETE ON ${table} FOR EACH ROW ${log(table, 'OLD', 1)}`);
    }
  }
  for (const target of targets)
    for (const table of tables)
      await target.query(`CREATE TABLE ${table} (${COLUMNS}${guarded ? ', sync_seq BIGINT' : ''})`);
}

/** The old tool for one table, as a process of its own. It shards by seller, and goes on from where it was stopped. */
export class OldTool {
  readonly #settings: object;
  #child: ChildProcess | undefined;
  #ended: Promise<unknown[]>;

  constructor(sources: Database[], targets: Database[], table: string, guarded: boolean) {
    const urls = (some: Database[]) => some.map(({ url }) => url);
    const cursorFile = join(scratchFolder('old-tool'), 'cursor');
    this.#settings = { sources: urls(sources), targets: urls(targets), table, guarded, lagMs: 200, cursorFile };
  }

  start(lastSeq?: number) {
    const args = [join(import.meta.dirname, 'old-tool-main.ts'), JSON.stringify({ ...this.#settings, lastSeq })];
    this.#child = spawn(process.execPath, args, { stdio: ['ignore', 'ignore', 'inherit'] });
    this.#ended = once(this.#child, 'close');
    return this;
  }

  /** Runs until it has delivered this entry of the first source's log, and is stopped there. */
  async runThrough(seq: number) {
    const [code] = await this.start(seq).#ended;
    if (code !== 0) throw new Error(`The old tool exited with ${code}`);
  }

  async stop() {
    this.#child?.kill('SIGKILL');
    const [code] = (await this.#ended) ?? [];
    if (code) throw new Error(`The old tool exited with ${code}`);
  }

  [Symbol.asyncDispose]() {
    return this.stop();
  }
}
