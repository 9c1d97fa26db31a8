import { setTimeout } from 'node:timers/promises';
import type { Fault } from '../model/fault.ts';
import type { Logger, Runtime } from '../ports/runtime.ts';
import { Scope } from './waiting.ts';

/** A longer timer would fire at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Follows the wall clock, but never goes back. After the wall clock is set back, it runs slow until they agree. */
export function steadyClock(wallMs: () => number, elapsedMs: () => number): () => number {
  let last = { nowMs: wallMs(), elapsedMs: elapsedMs() };
  return () => {
    const elapsed = elapsedMs();
    last = { nowMs: Math.max(wallMs(), last.nowMs + (elapsed - last.elapsedMs) * 0.9), elapsedMs: elapsed };
    return last.nowMs;
  };
}

export const nowMs = steadyClock(Date.now, () => performance.now());

export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  try {
    let leftMs = ms;
    for (; leftMs > MAX_TIMER_MS; leftMs -= MAX_TIMER_MS) await setTimeout(MAX_TIMER_MS, null, { signal });
    await setTimeout(Math.max(0, leftMs), null, { signal });
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  }
}

export const systemRuntime = (log: Logger): Runtime => ({ nowMs, sleep, random: Math.random, log });

/** For a command whose report already says everything that would be logged. */
export const SILENT: Logger = { debug() {}, info() {}, warn() {}, error() {} };

/** Returns a runtime that adds the `shared` fields to every log line. */
export function withLogFacts(runtime: Runtime, shared: object): Runtime {
  const at =
    (level: keyof Logger): Logger[typeof level] =>
    (facts, message) =>
      runtime.log[level]({ ...shared, ...facts }, message);
  return { ...runtime, log: { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') } };
}

/** A scope that aborts with `reason` after `ms`. It also aborts with a parent, or at the end of a `using` block. */
export function within(ms: number, reason: Fault | (() => Fault), ...parents: AbortSignal[]): Scope {
  const scope = new Scope(...parents);
  if (scope.signal.aborted) return scope;
  // Most scopes end early. A plain timer, and a reason that is made late, then cost no error and no stack trace.
  const expire = () => scope.abort(typeof reason === 'function' ? reason() : reason);
  const timer = globalThis.setTimeout(expire, Math.min(ms, MAX_TIMER_MS));
  scope.signal.addEventListener('abort', () => clearTimeout(timer));
  return scope;
}
