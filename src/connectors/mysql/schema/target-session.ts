import { hash } from 'node:crypto';
import { Fault } from '../../../model/fault.ts';
import type { Bytes } from '../../../model/value.ts';
import { Connection, type ConnectionOptions, LAX_SQL_MODE, Pool } from '../client/connection.ts';
import { fallbackOn } from '../client/errors.ts';
import { quoteText } from '../client/sql.ts';

/** Unknown variable, no privilege, not for one session, unknown collation. */
const NOT_SETTABLE = [1193, 1227, 1229, 1238, 1273];

/** With these on, MySQL refuses a table with no primary key, or adds a column that the source lacks. */
export const PRIMARY_KEY_SETTINGS = ['sql_require_primary_key', 'sql_generate_invisible_primary_key'];

const LOCK_WAIT_S = 5;

const STILL_RUNNING = new Fault({
  kind: 'transient',
  code: 'statement_running',
  message: 'A statement that Tandem sent earlier is still running on the target.',
  next: 'Tandem waits for its outcome.',
});

/**
 * Takes a named lock until the connection closes. A server finishes a statement even if its client has died, and holds
 * the lock until then. So this waits for DDL that an earlier run left running.
 */
export async function takeDdlLock(target: Connection, lock: string): Promise<void> {
  const [[granted] = []] = await target.rows(`SELECT GET_LOCK(${quoteText(lock)}, ${LOCK_WAIT_S})`, 0);
  if (granted !== '1') throw STILL_RUNNING;
}

/** Takes the lock under which a table's definition is changed in several steps. */
export const lockDefinition = (target: Connection, table: string): Promise<void> =>
  takeDdlLock(target, `tandem ${hash('sha1', JSON.stringify([target.wire.address.database, table]))}`);

export async function setIfAllowed(connection: Connection, assignment: Bytes): Promise<void> {
  await connection.run(`SET ${assignment}`).catch(fallbackOn(NOT_SETTABLE, null));
}

const DDL_OPTIONS: ConnectionOptions = {
  setup: [`SET foreign_key_checks = 0, sql_mode = '${LAX_SQL_MODE},NO_DIR_IN_CREATE'`],
  purpose: 'ddl',
};
const DDL_CONNECTIONS = 8;

const readied = new WeakSet<Connection>();

async function readyForDdl(connection: Connection): Promise<void> {
  if (readied.has(connection)) return;
  await setIfAllowed(connection, 'explicit_defaults_for_timestamp = 1');
  await setIfAllowed(connection, 'restrict_fk_on_non_standard_key = 0');
  if (connection.server.flavor === 'mysql')
    for (const name of PRIMARY_KEY_SETTINGS) await setIfAllowed(connection, `${name} = 0`);
  readied.add(connection);
}

/** A connection that accepts whatever definition a source can hold, in any order of tables. */
export async function openForDdl({ address, signal }: Pool): Promise<Connection> {
  const connection = await Connection.open(address, signal, DDL_OPTIONS);
  try {
    await readyForDdl(connection);
    return connection;
  } catch (error) {
    connection.close();
    throw error;
  }
}

/** Lends such connections, for work that takes no named lock and changes no setting. */
export function poolForDdl({ address, signal }: Pool): Pool {
  const pool = new Pool(address, DDL_CONNECTIONS, signal, DDL_OPTIONS);
  pool.admit = readyForDdl;
  return pool;
}
