import type { MysqlAddress } from '../address.ts';
import { Connection } from '../connection.ts';
import { hasErrno } from '../errors.ts';
import { quoteName, quoteText } from '../sql.ts';
import { Collations, databaseCollation } from './collations.ts';

export const UNKNOWN_DATABASE = 1049;

/** Creates the target's database with the source's defaults, if it is missing. */
export async function ensureDatabase(source: MysqlAddress, target: MysqlAddress, signal: AbortSignal): Promise<void> {
  try {
    (await Connection.open(target, signal)).close();
    return;
  } catch (error) {
    if (!hasErrno(error, UNKNOWN_DATABASE)) throw error;
  }
  using from = await Connection.open(source, signal);
  using to = await Connection.open({ ...target, database: '' }, signal);
  const collation = (await Collations.read(to)).standIn((await databaseCollation(from)) ?? 'utf8mb4_bin', 'other');
  await to.run(`CREATE DATABASE IF NOT EXISTS ${quoteName(target.database)} COLLATE ${quoteText(collation)}`);
}
