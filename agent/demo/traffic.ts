import { setTimeout as sleep } from 'node:timers/promises';
import type { Connection, QueryError } from 'mysql2/promise';
import type { Shop, Step } from './shop.ts';

const MEAN_TRANSACTIONS_PER_S = 12;
const WAVE_MS = 60_000;

/** Commits the shop's transactions, at a rate that rises and falls, until the signal or a lost connection ends it. */
export async function runTraffic(
  connection: Connection,
  shop: Shop,
  onCommit: (step: Step) => void,
  signal: AbortSignal,
): Promise<never> {
  const startMs = performance.now();
  for (let dueMs = startMs; ; ) {
    try {
      const step = shop.next();
      await connection.query(['BEGIN', ...step.statements, 'COMMIT'].join(';'));
      onCommit(step);
    } catch (error) {
      if ((error as QueryError).fatal) throw error;
      // A visitor may have changed the rows or tables by hand; the shop stays open.
      await connection.query('ROLLBACK');
    }
    const nowMs = performance.now();
    const ratePerS = MEAN_TRANSACTIONS_PER_S * (1 + Math.sin((2 * Math.PI * (nowMs - startMs)) / WAVE_MS) / 2);
    dueMs = Math.max(dueMs + 1000 / ratePerS, nowMs);
    await sleep(dueMs - nowMs, undefined, { signal });
  }
}
