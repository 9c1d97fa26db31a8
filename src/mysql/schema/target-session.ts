import type { Bytes } from '../../change/value.ts';
import { Connection, LAX_SQL_MODE } from '../connection.ts';
import { hasErrno } from '../errors.ts';
import type { Pool } from '../pool.ts';

/** Unknown variable, no privilege, not for one session, unknown collation. */
const NOT_SETTABLE = [1193, 1227, 1229, 1238, 1273];

export async function setIfAllowed(connection: Connection, assignment: Bytes): Promise<void> {
  try {
    await connection.run(`SET ${assignment}`);
  } catch (error) {
    if (!hasErrno(error, ...NOT_SETTABLE)) throw error;
  }
}

/** A connection that accepts whatever definition a source can hold, in any order of tables. */
export async function openForDdl({ address, signal }: Pool): Promise<Connection> {
  const setup = [`SET foreign_key_checks = 0, sql_mode = '${LAX_SQL_MODE},NO_DIR_IN_CREATE'`];
  const connection = await Connection.open(address, signal, { setup });
  try {
    await setIfAllowed(connection, 'explicit_defaults_for_timestamp = 1');
    await setIfAllowed(connection, 'restrict_fk_on_non_standard_key = 0');
    return connection;
  } catch (error) {
    connection.close();
    throw error;
  }
}
