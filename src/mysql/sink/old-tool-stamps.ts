import { type OldToolStamps, oldStampColumn, stampAt } from '../../change/old-tool.ts';
import type { OldTool } from '../../change/settings.ts';
import type { Write } from '../../change/sink.ts';
import { keyConditions } from '../key-sql.ts';
import type { Pool } from '../pool.ts';
import { quoteName } from '../sql.ts';
import type { Script } from './script.ts';
import type { TableStatements } from './table-statements.ts';

/** Without an index on the stamp, a look reads the whole table. */
const LOOK_LIMIT_S = 5;

export function mysqlOldToolStamps(sources: readonly Pool[], target: Pool, { stampColumn }: OldTool): OldToolStamps {
  const stamp = quoteName(stampColumn ?? '');
  return {
    async sourceTimeUs() {
      const sql = 'SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000000)';
      const times = await Promise.all(sources.map((pool) => pool.use((connection) => connection.rows(sql))));
      return Math.min(...times.map((rows) => Number(rows[0]?.[0])));
    },
    highest: (table, floor, except) =>
      target.use(async (connection) => {
        const select =
          connection.server.flavor === 'mysql'
            ? `SELECT /*+ MAX_EXECUTION_TIME(${LOOK_LIMIT_S * 1000}) */`
            : `SET STATEMENT max_statement_time = ${LOOK_LIMIT_S} FOR SELECT`;
        const others = except.length > 0 ? ` AND ${stamp} NOT IN (${except.join(',')})` : '';
        const [[highest = null] = []] = await connection.rows(
          `${select} ${stamp} FROM ${quoteName(table)} WHERE ${stamp} > ${floor}${others} ORDER BY ${stamp} DESC LIMIT 1`,
        );
        return highest === null ? null : Number(highest);
      }),
  };
}

/** Adds to the transaction, after the writes themselves, what raises the old tool's stamp on those that ask for it. */
export function raiseOldStamps(script: Script, table: TableStatements, writes: readonly Write[], tool: OldTool): void {
  const column = oldStampColumn(table.schema, tool);
  if (!column) return;
  const name = quoteName(column.name);
  // A column with ON UPDATE CURRENT_TIMESTAMP keeps its value only if the statement assigns it.
  const kept = table.written
    .filter(({ target }) => target.kind === 'timestamp' || target.kind === 'datetime')
    .map(({ target }) => `, ${quoteName(target.name)} = ${quoteName(target.name)}`)
    .join('');
  const stamped = writes.filter(({ row, oldToolUs }) => row !== null && oldToolUs !== undefined);
  for (const [stamp, some] of Map.groupBy(stamped, ({ oldToolUs = 0 }) => stampAt(oldToolUs, tool))) {
    const keys = some.map(({ key }) => key);
    for (const condition of keyConditions(table.shape, keys, script.connection.server)) {
      script.add(
        `UPDATE ${table.name} SET ${name} = ${stamp}${kept} WHERE ${condition} AND (${name} IS NULL OR ${name} < ${stamp})`,
      );
    }
  }
}
