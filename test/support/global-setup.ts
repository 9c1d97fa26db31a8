import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { serveSharedCluster } from './kafka.ts';

/** Gives the run one scratch folder, and removes it afterwards. */
export default function setup() {
  if (process.env.TEST_SCRATCH) return;
  const scratch = mkdtempSync(join(tmpdir(), 'tandem-'));
  process.env.TEST_SCRATCH = scratch;
  const stopKafka = serveSharedCluster(scratch);
  return async () => {
    await stopKafka();
    rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
  };
}
