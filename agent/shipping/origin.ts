import type { SourceConfig } from '../config/config.ts';
import type { ShippedChanges } from '../config/shipped-changes-schema.ts';
import type { Origin, OriginContext } from '../pipeline/origin.ts';

export function shippedOrigin(_config: SourceConfig, _given: ShippedChanges, _context: OriginContext): Origin {
  throw new Error('the config refuses this origin');
}
