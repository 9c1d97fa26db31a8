import { z } from 'zod';
import type { MongoAddress } from '../../src/mongo/address.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import { byForm, type Fields, parsed, scalar } from './fields.ts';
import { parseMongoUrl } from './mongo-url.ts';

export const MOST_SHARDS = 256;

export interface GivenSource {
  readonly sources: readonly MysqlAddress[];
  readonly mongo: MongoAddress | null;
}

export const sameServer = (a: MysqlAddress, b: MysqlAddress): boolean =>
  a.host.toLowerCase() === b.host.toLowerCase() && a.port === b.port;

export const sameDatabase = (a: MysqlAddress, b: MysqlAddress): boolean =>
  sameServer(a, b) && a.database === b.database;

export function databaseListSchema(field: Fields) {
  return z
    .array(field.url, 'must be a list of URLs.')
    .min(1, 'must list at least one URL.')
    .max(MOST_SHARDS, `lists more than ${MOST_SHARDS} databases.`)
    .refine(
      (all) => all.every((one) => all.find((other) => sameDatabase(one, other)) === one),
      'lists a database twice.',
    );
}

/** One URL, or a list. */
export function databasesSchema(field: Fields) {
  const [one, list] = [field.url.transform((address) => [address]), databaseListSchema(field)];
  return byForm((input) => (Array.isArray(input) ? list : one));
}

export function sourceSchema(field: Fields) {
  const mysql = databasesSchema(field).transform((sources) => ({ sources, mongo: null }));
  const mongo = parsed((input) => ({ sources: [], mongo: parseMongoUrl(scalar(input), field.surroundings) }));
  return byForm<GivenSource>((input) => (field.schemeOf(input)?.startsWith('mongodb') ? mongo : mysql));
}
