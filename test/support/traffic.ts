import type { Database } from './database.ts';
import { until } from './until.ts';

/** Seeded whole numbers below a limit. */
export function seeded(seed: number) {
  let state = seed >>> 0;
  return (limit: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}

/** Duplicate key, deadlock, and missing parent: what random statements run into. */
const EXPECTED_ERRORS = [1062, 1213, 1452, 1451, 1761, 1762];

/** Runs seeded statements on a session of its own, one after another, until stopped. */
export class Traffic {
  count = 0;
  #stopped = false;
  #failure: unknown;
  #ended: Promise<void>;

  constructor(db: Database, statement: (random: (limit: number) => number) => string, seed = 1) {
    const random = seeded(seed);
    this.#ended = (async () => {
      using session = await db.session();
      for (; !this.#stopped; this.count++) {
        await session.query(statement(random)).catch(async (error) => {
          if (!EXPECTED_ERRORS.includes(error.errno)) throw error;
          await session.query('ROLLBACK');
        });
      }
    })().catch((error) => {
      this.#failure = error;
    });
  }

  /** Waits until this many more statements have run. */
  async advance(statements: number) {
    const goal = this.count + statements;
    await until('more traffic', () => this.#failure || this.count >= goal);
    if (this.#failure) throw this.#failure;
  }

  async stop() {
    this.#stopped = true;
    await this.#ended;
    if (this.#failure) throw this.#failure;
  }

  async [Symbol.asyncDispose]() {
    this.#stopped = true;
    await this.#ended;
  }
}

/** Inserts, updates, deletes and moves rows of `t (id, v)`. */
export const churn = (ids: number) => (random: (limit: number) => number) =>
  [
    `INSERT INTO t (id, v) VALUES (${random(ids)}, ${random(1e6)})`,
    `UPDATE t SET v = ${random(1e6)} WHERE id = ${random(ids)}`,
    `UPDATE t SET id = ${random(ids)} WHERE id = ${random(ids)}`,
    `DELETE FROM t WHERE id = ${random(ids)}`,
  ][random(4)];
