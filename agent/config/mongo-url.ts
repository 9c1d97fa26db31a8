import type { MongoAddress } from '../../src/mongo/address.ts';
import { BadValue } from './mistake.ts';
import type { Surroundings } from './url.ts';

export function parseMongoUrl(_template: string, _surroundings: Surroundings): MongoAddress {
  throw new BadValue('is a URL for MongoDB, which Tandem does not support.');
}
