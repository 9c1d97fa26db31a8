import { randomInt } from 'node:crypto';
import type { Change } from '../../../model/change.ts';
import { LEASE_TABLE } from '../../../model/settings.ts';
import { type Bytes, utf8Bytes, utf8Text } from '../../../model/value.ts';
import type { DatabaseRecord, Edit, RecordEntry, RecordNote } from '../../../ports/target-record.ts';
import type { Connection } from '../client/connection.ts';
import { fallbackOn, hasErrno, NO_SUCH_TABLE, TABLE_DENIED } from '../client/errors.ts';
import { quoteBytes, quoteText } from '../client/sql.ts';
import { CREATE_LEASE_TABLE, digest, partitionPrefix, ROWS, startingWith } from './lease-table.ts';

// Stores the target record in the lease table. An entry is its key, a NUL and its value, split over the labels of rows
// record/DIGEST/0, record/DIGEST/1 and so on. The first row's `holder` is the number of rows. `epoch` is the revision,
// or 0 once the entry is removed. `receipt` is the revision that the last edit expected.

const PREFIX = 'record/';
const LABEL_BYTES = 1024;
const NULL_REFUSED = 1048;
const ON_DUPLICATE = 'ON DUPLICATE KEY UPDATE holder = VALUES(holder), label = VALUES(label)';

const noRowsIfUnavailable = fallbackOn<never[]>([NO_SUCH_TABLE, TABLE_DENIED], []);

function rowsOf({ key, seen, value }: Edit): Bytes[][] {
  const bytes = value === null ? '' : utf8Bytes(`${key}\0${value}`);
  const count = Math.max(1, Math.ceil(bytes.length / LABEL_BYTES));
  const revision = value === null ? 0 : randomInt(1, 2 ** 48);
  return Array.from({ length: count }, (_, part) => [
    `'${PREFIX}${digest(key)}/${part}'`,
    `'${part === 0 ? count : ''}'`,
    `_binary${quoteBytes(bytes.slice(part * LABEL_BYTES, (part + 1) * LABEL_BYTES))}`,
    `${revision}`,
    `${seen}`,
    "'2000-01-01'",
  ]);
}

/**
 * Identifies the database. MariaDB has no id for its data, and clones can share a server_id, so its host, port and data
 * directory count too. This is queried at every read, because an address can move to another server.
 */
export async function identify(connection: Connection): Promise<Omit<DatabaseRecord, 'entries'>> {
  const server =
    connection.server.flavor === 'mysql' ? '@@server_uuid' : '@@global.server_id, @@hostname, @@port, @@datadir';
  const [[folds, name, ...place] = []] = await connection.textRows(
    `SELECT @@lower_case_table_names, DATABASE(), ${server}`,
  );
  const foldsCase = folds !== '0';
  return { database: digest(JSON.stringify([foldsCase ? name?.toLowerCase() : name, place])), foldsCase };
}

/** A user that may not read the table sees no entries. Preflight refuses such a user for a target that is written. */
export async function readRecord(connection: Connection): Promise<DatabaseRecord> {
  const rows = await connection
    .rows(`SELECT pipeline, holder, label, epoch FROM ${ROWS} WHERE ${startingWith(PREFIX)} AND epoch > 0`)
    .catch(noRowsIfUnavailable);
  const labels = new Map(rows.map(([name, , label]) => [name, label]));
  const entries = new Map<string, RecordEntry>();
  for (const [name, count, , revision] of rows) {
    if (!name?.endsWith('/0')) continue;
    const parts = Array.from({ length: Number(count) }, (_, part) => labels.get(name.slice(0, -1) + part));
    const [key = '', value = ''] = utf8Text(parts.join('')).split('\0');
    entries.set(key, { value, revision: Number(revision) });
  }
  return { ...(await identify(connection)), entries };
}

/**
 * Makes all the edits in one statement, so no lock is held while the agent is slow or frozen. An entry that changed
 * since it was read is assigned NULL. In strict mode that fails the whole statement, and this returns false.
 */
export async function editRecord(connection: Connection, edits: readonly Edit[]): Promise<boolean> {
  // Sorted, so that two agents cannot deadlock.
  const rows = edits
    .flatMap(rowsOf)
    .map((cells) => `(${cells})`)
    .sort();
  const sql = `INSERT INTO ${LEASE_TABLE} VALUES ${rows} ${ON_DUPLICATE},
    epoch = IF(VALUES(holder) = '' OR epoch = VALUES(receipt), VALUES(epoch), NULL)`;
  try {
    await connection.run(sql).catch(async (error: unknown) => {
      if (!hasErrno(error, NO_SUCH_TABLE)) throw error;
      await connection.run(CREATE_LEASE_TABLE);
      await connection.run(sql);
    });
  } catch (error) {
    if (hasErrno(error, NULL_REFUSED)) return false;
    throw error;
  }
  const removed = edits.filter(({ value }) => value === null);
  const first = removed.map(({ key }) => `'${PREFIX}${digest(key)}/0'`);
  if (removed.length > 0) await deleteObsolete(connection, `pipeline IN (${first}) AND epoch = 0`);
  return true;
}

/** A row image that is not full leaves out the label if the edit changed only the entry's later rows. */
export function isEditedBy(change: Change, keyPrefix: string): boolean {
  if (change.shape.name !== LEASE_TABLE || !change.after) return false;
  const [name = change.before?.[0], , label] = change.after;
  return Boolean(name?.startsWith(PREFIX)) && (label?.startsWith(keyPrefix) ?? true);
}

/** Deletes obsolete rows. If the user lacks the privilege, they stay, which is harmless. */
async function deleteObsolete(connection: Connection, condition: Bytes): Promise<void> {
  await connection.run(`DELETE ${LEASE_TABLE} FROM ${ROWS} WHERE ${condition}`).catch(noRowsIfUnavailable);
}

/** The statement that writes a note if the condition holds. */
export function noteSql(note: RecordNote, condition: Bytes): Bytes {
  const rows = rowsOf({ ...note, seen: 0 }).map((cells) => `SELECT ${cells.map((cell, at) => `${cell} AS c${at}`)}`);
  return `INSERT INTO ${LEASE_TABLE} SELECT * FROM (${rows.join(' UNION ALL ')}) AS note WHERE ${condition}
    ${ON_DUPLICATE}, epoch = VALUES(epoch)`;
}

const leaseOf = (pipeline: string) => `pipeline = _binary${quoteText(pipeline)}`;
const heldByOthers = (pipeline: string, self: string) =>
  `(${leaseOf(pipeline)} OR ${startingWith(partitionPrefix(pipeline))}) AND holder NOT IN ('', _binary${quoteText(self)})`;

/** The state folder that last held a pipeline's lease, or null. */
export async function leaseHolder(connection: Connection, pipeline: string): Promise<string | null> {
  const [row] = await connection
    .textRows(`SELECT holder FROM ${LEASE_TABLE} WHERE ${leaseOf(pipeline)}`)
    .catch(noRowsIfUnavailable);
  return row?.[0] ?? null;
}

/**
 * Makes sure that no other agent can commit for a pipeline, even one that is only frozen. False if one still holds its
 * lease or one of its partitions.
 */
export async function endLease(connection: Connection, pipeline: string, self: string): Promise<boolean> {
  const others = heldByOthers(pipeline, self);
  await connection.run(`UPDATE ${ROWS} SET holder = '' WHERE ${others} AND expires_at <= UTC_TIMESTAMP(6)`);
  if ((await connection.rows(`SELECT 1 FROM ${ROWS} WHERE ${others} LIMIT 1`)).length > 0) return false;
  await deleteObsolete(connection, `${leaseOf(pipeline)} AND holder IN ('', _binary${quoteText(self)})`);
  return true;
}
