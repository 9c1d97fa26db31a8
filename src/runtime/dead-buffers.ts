import { getHeapStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

const CHECK_EVERY_BYTES = 2 ** 20;
const MOST_GROWTH_BYTES = 12 * 2 ** 20;

let uncheckedBytes = 0;
let lowestBytes = 0;
let collect: ((options: { type: 'minor' }) => void) | undefined;

/**
 * Call this with the size of each burst of Buffers. They lie outside the heap, so a reader that allocates little else
 * causes no young collections, and V8 then frees them with a full collection every few dozen MB. With large rows that
 * takes half of the processor time. A young collection frees the same Buffers for a twentieth of the cost.
 */
export function freeDeadBuffers(allocatedBytes: number): void {
  uncheckedBytes += allocatedBytes;
  if (uncheckedBytes < CHECK_EVERY_BYTES) return;
  uncheckedBytes = 0;
  const bytes = getHeapStatistics().external_memory;
  lowestBytes = Math.min(lowestBytes || bytes, bytes);
  if (bytes - lowestBytes < MOST_GROWTH_BYTES) return;
  lowestBytes = bytes;
  if (!collect) setFlagsFromString('--expose-gc');
  collect ??= runInNewContext('gc');
  collect?.({ type: 'minor' });
}
