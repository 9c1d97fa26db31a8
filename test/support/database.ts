import type { Connection } from 'mysql2/promise';
import type { Server } from './server.ts';

/** One session on a test server, through mysql2's ordinary client, which the product does not use. */
export class Database {
  readonly server: Server;
  readonly name: string;
  readonly connection: Connection;

  constructor(server: Server, name: string, connection: Connection) {
    this.server = server;
    this.name = name;
    this.connection = connection;
  }

  /** For a config file. */
  get url() {
    return `mysql://root@127.0.0.1:${this.server.port}/${this.name}`;
  }

  /** For an adapter. */
  get address() {
    const tls = { mode: 'preferred' } as const;
    return { host: '127.0.0.1', port: this.server.port, user: 'root', password: '', database: this.name, tls };
  }

  /** Runs one or more statements. */
  async query(sql: string, values?: unknown[]) {
    return (await this.connection.query(sql, values))[0];
  }

  /** Rows as arrays. */
  async rows(sql: string, values?: unknown[]) {
    return (await this.connection.query({ sql, rowsAsArray: true }, values))[0];
  }

  async value(sql: string, values?: unknown[]) {
    return (await this.rows(sql, values))[0]?.[0];
  }

  /** Another connection to the same database. */
  session() {
    return this.server.session(this.name);
  }

  close() {
    this.connection.destroy();
  }

  [Symbol.dispose]() {
    this.close();
  }
}
