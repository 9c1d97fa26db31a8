import { escapeId } from 'mysql2';
import type { Database } from '../test/support/database.ts';

/** Gives a function that sums up these tables on any server, by the source's columns, so stamps do not count. */
export async function rowSums(source: Database, tables: string[]): Promise<(db: Database) => Promise<unknown[]>> {
  const sums: string[] = [];
  for (const table of tables) {
    const columns = (await source.rows('SHOW COLUMNS FROM ??', [table])).map(([name]) => `QUOTE(${escapeId(name)})`);
    sums.push(
      `SELECT COUNT(*), SUM(CAST(CONV(LEFT(MD5(CONCAT(${columns})), 15), 16, 10) AS UNSIGNED)) FROM ${escapeId(table)}`,
    );
  }
  return (db) => db.rows(sums.join(' UNION ALL '));
}
