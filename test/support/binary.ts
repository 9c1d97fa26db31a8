import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { until } from './until.ts';

/** The packaged binary, built once for the whole run by whichever test file asks first. */
export async function packagedBinary(): Promise<string> {
  const folder = join(process.env.TEST_SCRATCH, 'package');
  const binary = join(folder, 'tandem');
  const failure = join(folder, 'failure');
  const isFirst = mkdirSync(folder, { recursive: true }) !== undefined;
  if (isFirst) {
    const script = join(import.meta.dirname, '../../scripts/package.ts');
    await promisify(execFile)(process.execPath, [script, folder]).catch((error) => writeFileSync(failure, `${error}`));
  }
  await until('the binary to be built', () => existsSync(binary) || existsSync(failure), 170_000);
  if (existsSync(failure)) throw new Error(readFileSync(failure, 'utf8'));
  return binary;
}
