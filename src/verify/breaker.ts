import { Fault, isFault } from '../change/fault.ts';
import type { Runtime } from '../change/runtime.ts';
import type { BreakerStatus } from '../replicate/status.ts';

const OPENS_AFTER = 5;
const PROBE_EVERY_MS = 1000;
const PROBE_OPEN_EVERY_MS = 2000;

export interface Breakers {
  readonly sources: readonly Breaker[];
  readonly target: Breaker;
  readonly replica: Breaker | null;
}

/** Keeps checks away from a database that is failing. Writes have their own retries. */
export class Breaker {
  readonly #side: BreakerStatus['side'];
  readonly #database: string;
  readonly #runtime: Runtime;
  #errors = 0;
  #lastError: string | null = null;
  #probing = false;
  #nextProbeMs = 0;

  constructor(side: BreakerStatus['side'], database: string, runtime: Runtime) {
    this.#side = side;
    this.#database = database;
    this.#runtime = runtime;
  }

  get isOpen(): boolean {
    return this.#errors >= OPENS_AFTER;
  }

  /** Fails at once, with code `breaker_open`, while the breaker is open. */
  guard<T>(work: () => Promise<T>): Promise<T> {
    if (!this.isOpen) return this.#count(work);
    return Promise.reject(
      new Fault({
        kind: 'transient',
        code: 'breaker_open',
        message: `Checks of ${this.#database} are suspended, after ${OPENS_AFTER} errors in a row. ${this.#lastError}`,
        next: 'They are made up once it answers again.',
      }),
    );
  }

  /** Probes while closed too, so that a database is known to be down even when nothing is being checked. */
  async watch(probe: () => Promise<unknown>, signal: AbortSignal): Promise<never> {
    for (;;) {
      const pauseMs = this.isOpen ? PROBE_OPEN_EVERY_MS : this.#errors > 0 ? PROBE_EVERY_MS / 5 : PROBE_EVERY_MS;
      this.#nextProbeMs = this.#runtime.nowMs() + pauseMs;
      await this.#runtime.sleep(pauseMs, signal);
      this.#probing = this.isOpen;
      await this.#count(probe).catch(() => signal.throwIfAborted());
      this.#probing = false;
    }
  }

  status(): BreakerStatus {
    return {
      side: this.#side,
      database: this.#database,
      state: !this.isOpen ? 'closed' : this.#probing ? 'half_open' : 'open',
      errors: this.#errors,
      last_error: this.#lastError,
      next_probe_ms: this.isOpen ? Math.max(0, Math.round(this.#nextProbeMs - this.#runtime.nowMs())) : null,
    };
  }

  async #count<T>(work: () => Promise<T>): Promise<T> {
    try {
      const result = await work();
      if (this.isOpen) this.#runtime.log.info({ database: this.#database }, 'The breaker closed');
      this.#errors = 0;
      return result;
    } catch (error) {
      // A changed table or an odd row says nothing about the server.
      if (isFault(error, 'transient', 'fatal')) {
        this.#lastError = error.message;
        if (++this.#errors === OPENS_AFTER)
          this.#runtime.log.warn(
            { database: this.#database, code: 'breaker_open' },
            `The breaker opened. ${error.message}`,
          );
      }
      throw error;
    }
  }
}
