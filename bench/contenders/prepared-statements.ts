import { escapeId, escape as quote } from 'mysql2';
import type { Database } from '../../test/support/database.ts';
import type { Trial } from '../workload.ts';

const ROWS_PER_STATEMENT = 1000;
const CONNECTIONS = 4;

/**
 * The limit for any tool: one upsert for each row that differs, in key order, made before the clock starts. The
 * backlog must leave the same keys as it found, as sysbench's does.
 */
export async function preparedStatements(source: Database, level: Database, tables: string[]) {
  const statements: string[] = [];
  for (const table of tables) {
    const name = escapeId(table);
    const columns = (await source.rows(`SHOW COLUMNS FROM ${name}`)).map(([column]) => escapeId(column));
    const [before, after] = await Promise.all([level, source].map((db) => db.rows(`SELECT * FROM ${name} ORDER BY 1`)));
    const changed = after.filter((row, at) => String(row) !== String(before[at]));
    for (let at = 0; at < changed.length; at += ROWS_PER_STATEMENT) {
      statements.push(`INSERT INTO ${name} VALUES ${quote(changed.slice(at, at + ROWS_PER_STATEMENT))}
        ON DUPLICATE KEY UPDATE ${columns.slice(1).map((column) => `${column} = VALUES(${column})`)}`);
    }
  }
  return async (target: Database): Promise<Trial> => {
    const left = [...statements];
    const startMs = performance.now();
    const send = async () => {
      using session = await target.session();
      await session.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
      while (left.length > 0) await session.query(left.pop());
    };
    await Promise.all(Array.from({ length: CONNECTIONS }, send));
    return { seconds: (performance.now() - startMs) / 1000 };
  };
}
