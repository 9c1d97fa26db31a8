import { setTimeout as sleep } from 'node:timers/promises';
import type { Database } from '../support/database.ts';
import { seeded } from '../support/traffic.ts';
import { until } from '../support/until.ts';
import type { Rig } from './rig.ts';

const CASCADE = 'ON DELETE CASCADE ON UPDATE CASCADE';

export const SCHEMA = `
  CREATE TABLE accounts (id INT PRIMARY KEY, handle INT UNIQUE, cents BIGINT NOT NULL DEFAULT 0);
  CREATE TABLE orders (id INT PRIMARY KEY, account INT, note VARCHAR(40), FOREIGN KEY (account) REFERENCES accounts (id) ${CASCADE});
  CREATE TABLE items (id INT AUTO_INCREMENT PRIMARY KEY, \`order\` INT, price DECIMAL(9,2), FOREIGN KEY (\`order\`) REFERENCES orders (id) ${CASCADE});
  CREATE TABLE tags (name VARCHAR(20) PRIMARY KEY, seen TIMESTAMP(6) NULL, weight DOUBLE);
  CREATE TABLE notes (id INT PRIMARY KEY, body TEXT);
  INSERT INTO accounts (id, handle) SELECT seq * 500, seq FROM seq_0_to_39`;

function statement(random: (limit: number) => number): string {
  const account = () => random(40) * 500;
  const order = random(300) * 100;
  const tag = () => `'${['tag', 'TAG', 'tág'][random(3)]}-${random(30)}'`;
  const [a, b] = [account(), account()];
  const choices = [
    `BEGIN; UPDATE accounts SET cents = cents - 5 WHERE id = ${a}; UPDATE accounts SET cents = cents + 5 WHERE id = ${b}; COMMIT`,
    `BEGIN; SELECT handle INTO @h FROM accounts WHERE id = ${a}; UPDATE accounts SET handle = NULL WHERE id = ${a};
      UPDATE accounts SET handle = @h WHERE id = ${b}; UPDATE accounts SET handle = ${random(60)} WHERE id = ${a}; COMMIT`,
    `INSERT IGNORE INTO accounts (id) VALUES (${a}); INSERT INTO orders (id, account, note) VALUES (${order}, ${a}, '주문 ${random(1e6)}')`,
    `INSERT INTO items (\`order\`, price) VALUES (${order}, ${random(1e5)} / 100), (${order}, 1)`,
    `UPDATE orders SET account = ${a} WHERE id = ${order}`,
    `REPLACE INTO tags (name, seen, weight) VALUES (${tag()}, NOW(6), ${random(1e6)}e-3)`,
    `UPDATE tags SET name = ${tag()} WHERE name = ${tag()}`,
    `REPLACE INTO notes (id, body) SELECT ${random(3000)} + seq, REPEAT('n', ${random(300)}) FROM seq_1_to_20`,
    [
      `DELETE FROM accounts WHERE id = ${a}`,
      `UPDATE accounts SET id = ${b} WHERE id = ${a}`,
      `DELETE FROM orders WHERE id = ${order}`,
    ][random(3)],
  ];
  return choices[random(choices.length)];
}

const BUSY_PAUSE_MS = 2;
/** Between bursts. Four copies share the machine with their servers, and could otherwise stay behind for ever. */
const LIGHT_PAUSE_MS = 40;

/** An application that keeps writing to whichever server is the primary, whatever happens. */
export class Load {
  committed = 0;
  #wanted = true;
  #pauseMs = LIGHT_PAUSE_MS;
  #running: Promise<void>;
  readonly #rig: Rig;
  readonly #random: (limit: number) => number;

  constructor(rig: Rig, seed: number) {
    this.#rig = rig;
    this.#random = seeded(seed);
    this.#running = this.#run();
  }

  /** Runs a burst, until this many more statements have succeeded. */
  async advance(statements: number) {
    const goal = this.committed + statements;
    this.#pauseMs = BUSY_PAUSE_MS;
    await until('more traffic', () => this.committed >= goal);
    this.#pauseMs = LIGHT_PAUSE_MS;
  }

  async whileQuiet<T>(work: () => Promise<T>): Promise<T> {
    await this[Symbol.asyncDispose]();
    try {
      return await work();
    } finally {
      this.#wanted = true;
      this.#running = this.#run();
    }
  }

  async #run() {
    let session: Database | undefined;
    while (this.#wanted) {
      try {
        session ??= await this.#rig.source();
        await session.query(statement(this.#random));
        this.committed++;
      } catch {
        await session?.query('ROLLBACK').catch(() => {
          session = undefined;
        });
      }
      // Paces the load, so that it leaves the processor to the others.
      await sleep(this.#pauseMs);
    }
    session?.close();
  }

  [Symbol.asyncDispose]() {
    this.#wanted = false;
    return this.#running;
  }
}
