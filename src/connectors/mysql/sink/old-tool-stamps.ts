import type { OldTool } from '../../../model/settings.ts';
import { oldStampColumn, stampAt, type Write } from '../../../ports/sink.ts';
import type { Connection } from '../client/connection.ts';
import { quoteName, selectWithin } from '../client/sql.ts';
import { keyConditions } from '../rows/key-sql.ts';
import type { Script } from './script.ts';
import type { TableStatements } from './table-statements.ts';

/** Without an index on the stamp, the query reads the whole table. */
const QUERY_LIMIT_MS = 5000;

export async function highestOldStamp(
  connection: Connection,
  { stampColumn }: OldTool,
  table: string,
  floor: number,
  except: readonly number[],
): Promise<number | null> {
  const stamp = quoteName(stampColumn ?? '');
  const select = selectWithin(connection.server.flavor, QUERY_LIMIT_MS);
  const others = except.length > 0 ? ` AND ${stamp} NOT IN (${except.join(',')})` : '';
  const [[highest = null] = []] = await connection.rows(
    `${select} ${stamp} FROM ${quoteName(table)} WHERE ${stamp} > ${floor}${others} ORDER BY ${stamp} DESC LIMIT 1`,
  );
  return highest === null ? null : Number(highest);
}

/** Adds statements after the writes that raise the old tool's stamp, on the rows whose write has `oldToolUs`. */
export function raiseOldStamps(script: Script, table: TableStatements, writes: readonly Write[], tool: OldTool): void {
  const column = oldStampColumn(table.schema, tool);
  if (!column) return;
  const name = quoteName(column.name);
  // A column with ON UPDATE CURRENT_TIMESTAMP keeps its value only if the statement assigns it.
  const kept = table.written
    .filter(({ target }) => target.kind === 'timestamp' || target.kind === 'datetime')
    .map(({ target }) => `, ${quoteName(target.name)} = ${quoteName(target.name)}`)
    .join('');
  const stamped = writes.filter((write) => write.oldToolUs !== undefined && write.row !== null);
  for (const [stamp, some] of Map.groupBy(stamped, ({ oldToolUs = 0 }) => stampAt(oldToolUs, tool))) {
    const keys = some.map(({ key }) => key);
    for (const condition of keyConditions(table.shape, keys, script.connection.server)) {
      script.add(
        `UPDATE ${table.name} SET ${name} = ${stamp}${kept} WHERE ${condition} AND (${name} IS NULL OR ${name} < ${stamp})`,
      );
    }
  }
}
