import type { MysqlAddress } from './address.ts';
import { Connection, type ConnectionOptions } from './connection.ts';

/** Lends at most `size` connections, opened on demand. Aborting the signal closes them all. */
export class Pool {
  readonly address: MysqlAddress;
  readonly signal: AbortSignal;
  /** Runs before each loan, and refuses it by throwing. */
  vet = () => {};
  /** Runs before a connection to this address is used, also one that is not the pool's, and refuses it by throwing. */
  admit: ((connection: Connection) => Promise<void>) | null = null;
  readonly #options: ConnectionOptions;
  readonly #idle: Connection[] = [];
  readonly #lent = new Set<Connection>();
  readonly #waiting: (() => void)[] = [];
  #free: number;

  constructor(address: MysqlAddress, size: number, signal: AbortSignal, options: ConnectionOptions = {}) {
    this.address = address;
    this.signal = signal;
    this.#free = size;
    this.#options = options;
  }

  /** For when another connection to the server was lost: these may be dead too, and would take long to show it. */
  closeAll(): void {
    for (const connection of [...this.#idle.splice(0), ...this.#lent]) connection.close();
  }

  /** `work` must leave the session as it found it, or close it. */
  async use<T>(work: (connection: Connection) => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    let connection: Connection | undefined;
    try {
      this.vet();
      do connection = this.#idle.pop();
      while (connection && !connection.wire.isOpen);
      connection ??= await Connection.open(this.address, this.signal, this.#options);
      this.#lent.add(connection);
      if (this.admit) await this.admit(connection);
      return await work(connection);
    } finally {
      if (connection) this.#lent.delete(connection);
      if (connection?.wire.isOpen) this.#idle.push(connection);
      const next = this.#waiting.shift();
      if (next) next();
      else this.#free++;
    }
  }
}
