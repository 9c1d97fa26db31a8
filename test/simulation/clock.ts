import { nextTick } from 'node:process';

export interface Timer {
  readonly atMs: number;
  readonly fire: () => void;
}

/** Virtual time. One timer fires at a time, and every promise that it wakes settles before the next. */
export class Clock {
  nowMs = 0;
  /** Latest first. */
  readonly #timers: Timer[] = [];

  after(ms: number, fire: () => void): Timer {
    const timer = { atMs: this.nowMs + ms, fire };
    this.#timers.splice(this.#timers.findLastIndex(({ atMs }) => atMs > timer.atMs) + 1, 0, timer);
    return timer;
  }

  cancel(timer: Timer): void {
    const index = this.#timers.indexOf(timer);
    if (index >= 0) this.#timers.splice(index, 1);
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Asks `isOver` between any two timers. */
  async run(isOver: () => boolean): Promise<void> {
    for (;;) {
      // A tick that is asked for inside a promise job runs only once no such job is left.
      await new Promise((resolve) => nextTick(resolve));
      if (isOver()) return;
      const timer = this.#timers.pop();
      if (!timer) throw new Error('No timer is left.');
      this.nowMs = timer.atMs;
      timer.fire();
    }
  }
}
