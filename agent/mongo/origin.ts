import type { MongoAddress } from '../../src/mongo/address.ts';
import type { SourceConfig } from '../config/config.ts';
import type { Origin, OriginContext } from '../pipeline/origin.ts';

export function mongoOrigin(_config: SourceConfig, _given: MongoAddress, _context: OriginContext): Origin {
  throw new Error('the config refuses this origin');
}
