import { Fault } from '../../change/fault.ts';
import type { Bytes } from '../../change/value.ts';
import { Connection, LAX_SQL_MODE } from '../connection.ts';
import { hasErrno } from '../errors.ts';
import type { Pool } from '../pool.ts';
import { quoteText } from '../sql.ts';

/** Unknown variable, no privilege, not for one session, unknown collation. */
const NOT_SETTABLE = [1193, 1227, 1229, 1238, 1273];

const LOCK_WAIT_S = 5;

const STILL_RUNNING = new Fault({
  kind: 'transient',
  code: 'statement_running',
  message: 'A statement that Tandem sent earlier is still running on the target.',
  next: 'Tandem waits for its outcome.',
});

/** Holds a lock until the connection closes. A server finishes a statement whose client has died, and holds its lock until then. */
export async function takeTurn(target: Connection, lock: string): Promise<void> {
  const [[granted] = []] = await target.rows(`SELECT GET_LOCK(${quoteText(lock)}, ${LOCK_WAIT_S})`, 0);
  if (granted !== '1') throw STILL_RUNNING;
}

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
