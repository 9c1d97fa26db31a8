import type { NamedInspection } from '../commands/check.ts';
import type { ParityConfig } from '../config/parity-schema.ts';

/** What `check` reports. */
export async function inspectParity(_config: ParityConfig, _only: string | undefined): Promise<NamedInspection[]> {
  return [];
}
