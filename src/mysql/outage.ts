import { Wakeup } from '../change/waiting.ts';

/** How long a connection hangs in a drill before it fails. */
export const HANG_MS = 3000;

/** A rehearsed outage of one side. It acts on Tandem's own connections, so the server never notices. */
export class Outage {
  readonly begun = new Wakeup();
  #untilMs = 0;

  get leftMs(): number {
    return Math.max(0, Math.round(this.#untilMs - performance.now()));
  }

  /** A duration of 0 ends it. */
  start(durationMs: number): void {
    this.#untilMs = performance.now() + durationMs;
    this.begun.notify();
  }
}
