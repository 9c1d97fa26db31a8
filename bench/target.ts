import { execFileSync } from 'node:child_process';
import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Database } from '../test/support/database.ts';
import { type Flavor, Server } from '../test/support/server.ts';

/** The server's defaults, but for a pool that holds the data. */
export const SERVER_SIZE = [
  '--innodb-buffer-pool-size=1G',
  '--innodb-log-file-size=96M',
  '--loose-innodb-redo-log-capacity=100M',
  '--innodb-buffer-pool-load-at-startup=0',
];

/** Stops a server with no purging or flushing left over, which would slow whatever is timed next. */
export async function shutDownSettled(server: Server): Promise<void> {
  await server.admin.query('SET GLOBAL innodb_fast_shutdown = 0');
  await server.kill('SIGTERM');
}

/** A target with durable commits, which can go back to a saved state. */
export class Target implements AsyncDisposable {
  readonly server: Server;
  readonly database: string;

  constructor(server: Server, database: string) {
    this.server = server;
    this.database = database;
  }

  static async start(database: string, flavor: Flavor = 'mariadb'): Promise<Target> {
    // As by default, a MariaDB replica does not log what it applies, and a MySQL replica does.
    const log = flavor === 'mariadb' ? '--skip-log-bin' : '--sync-binlog=1';
    const server = await Server.start([...SERVER_SIZE, '--innodb-flush-log-at-trx-commit=1', log], flavor);
    await server.database(database);
    return new Target(server, database);
  }

  get url(): string {
    return `mysql://root@127.0.0.1:${this.server.port}/${this.database}`;
  }

  async save(): Promise<void> {
    await shutDownSettled(this.server);
    cpSync(join(this.server.folder, 'data'), join(this.server.folder, 'saved'), { recursive: true });
  }

  /** Starts again from the saved files, with every index read into memory. */
  async restore(): Promise<Database> {
    const data = join(this.server.folder, 'data');
    await this.server.kill();
    rmSync(data, { recursive: true });
    cpSync(join(this.server.folder, 'saved'), data, { recursive: true });
    // Otherwise the first commits would wait for the copy to reach the disk.
    execFileSync('sync', ['--file-system', data]);
    await this.server.launch();
    const db = await this.server.session(this.database);
    const indexes = 'SELECT DISTINCT table_name, index_name FROM information_schema.statistics WHERE table_schema = ?';
    for (const names of await db.rows(indexes, [db.name]))
      await db.query('SELECT COUNT(*) FROM ?? FORCE INDEX (??)', names);
    return db;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.server.stop();
  }
}
