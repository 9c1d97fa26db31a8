import type { Trial } from './workload.ts';

export async function timed(work: () => Promise<unknown>): Promise<Trial> {
  const startMs = performance.now();
  await work();
  return { seconds: (performance.now() - startMs) / 1000 };
}
