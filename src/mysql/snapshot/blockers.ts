import { Fault } from '../../change/fault.ts';
import type { Connection } from '../connection.ts';
import { ServerFault } from '../errors.ts';

/** A connection on the source, as the process list shows it. */
export interface Session {
  readonly id: number;
  readonly user: string;
  /** How long it has been in its statement, or idle. */
  readonly seconds: number;
  readonly state: string;
  /** Null while idle. */
  readonly statement: string | null;
}

/** Without the PROCESS privilege, only the user's own. Longest first. */
export async function listSessions(connection: Connection): Promise<Session[]> {
  const rows = await connection.textRows(`SELECT ID, USER, HOST, TIME, STATE, LEFT(INFO, 500)
    FROM information_schema.PROCESSLIST
    WHERE COMMAND IN ('Query', 'Execute', 'Sleep') AND ID <> CONNECTION_ID() ORDER BY TIME DESC, ID`);
  return rows.map(([id, user, host, seconds, state, statement]) => ({
    id: Number(id),
    user: `${user}@${host}`,
    seconds: Number(seconds),
    state: state ?? '',
    statement: statement ?? null,
  }));
}

export async function listTablesInUse(connection: Connection): Promise<string[]> {
  const rows = await connection.textRows('SHOW OPEN TABLES WHERE In_use > 0');
  return rows.map(([database, table]) => `${database}.${table}`);
}

export function describeSession({ id, user, seconds, statement }: Session, idle = 'idle'): string {
  // A statement's values may be secrets.
  const shown = statement?.replace(/(['"]|\b0x)[\s\S]*/, '…').replace(/[\s\p{C}]+/gu, ' ');
  return `connection ${id} (${user}), ${shown ? `running ${shown.slice(0, 120)}` : idle} for ${seconds} s`;
}

const SHOWN_BLOCKERS = 5;

/** Who most likely holds up a wait that has lasted `waitedMs`. No server says so for every kind of lock. */
export async function nameBlockers(
  connection: Connection,
  waitedMs: number,
  ours: ReadonlySet<number>,
): Promise<string> {
  const sessions = (await listSessions(connection)).filter(({ id }) => !ours.has(id));
  const inTransaction = await listTransactions(connection);
  const older = sessions.filter(({ seconds }) => seconds >= Math.floor(waitedMs / 1000) - 1);
  const isQueued = ({ state }: Session) => /^Waiting for .*(lock|flush)/.test(state);
  const suspects = [
    ...older.filter((session) => session.statement !== null && !isQueued(session)).map((one) => describeSession(one)),
    ...sessions
      .filter(({ id, statement }) => statement === null && inTransaction?.has(id))
      .map((session) => describeSession(session, 'idle in a transaction')),
  ];
  // A session that holds LOCK TABLES looks like any idle one; the latest to fall idle is the likeliest.
  const idle = older
    .filter(({ id, statement }) => statement === null && !inTransaction?.has(id))
    .map((session) => describeSession(session, 'idle, perhaps with LOCK TABLES,'))
    .reverse();
  const named = (suspects.length > 0 ? suspects : idle).slice(0, SHOWN_BLOCKERS).join('; ');
  const tables = (await listTablesInUse(connection)).slice(0, SHOWN_BLOCKERS).join(', ');
  const unseen = inTransaction
    ? 'a connection that has since ended'
    : 'a connection that only the PROCESS privilege shows';
  return `${inTransaction && named ? named : unseen}${tables ? `. Tables in use: ${tables}` : ''}`;
}

/** The connections with an open transaction, or null without the PROCESS privilege. */
async function listTransactions(connection: Connection): Promise<Set<number> | null> {
  try {
    const rows = await connection.rows('SELECT trx_mysql_thread_id FROM information_schema.INNODB_TRX');
    return new Set(rows.map(([id]) => Number(id)));
  } catch (error) {
    if (error instanceof ServerFault) return null;
    throw error;
  }
}

export const lockTimeout = (wanted: string, timeoutMs: number, blockers: string): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'lock_timeout',
    message: `The snapshot waited ${timeoutMs / 1000} s for ${wanted}, and gave up. It was held up by ${blockers}.`,
    next: 'End the blocker or let it finish, or raise snapshot.lock_timeout. Then run `tandem resume PIPELINE`.',
  });
