import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { loadConfig } from '../../agent/config/config.ts';
import { scratchFolder } from '../support/scratch.ts';

const file = join(scratchFolder('parity'), 'tandem.yaml');

/** One check, as a config file with these settings gives it. */
export function checkWith(settings: Record<string, unknown> = {}, env = {}) {
  const check = { old: 'kafka://a/orders', new: 'kafka://b/orders', id: 'id', ...settings };
  writeFileSync(file, stringify({ parity: { orders: check } }));
  return loadConfig(file, env).parity[0];
}
