import type { Bytes } from '../../change/value.ts';
import type { Connection } from '../connection.ts';
import { isColumn } from '../ddl/alter-clause.ts';
import { Cursor, joinClauses, splitClauses } from '../ddl/cursor.ts';
import type { Script } from '../ddl/script.ts';
import { render, tokenize } from '../ddl/tokens.ts';
import { hasErrno } from '../errors.ts';
import type { Pool } from '../pool.ts';
import { quoteText } from '../sql.ts';
import { readAlteration, remainingClauses } from './column-ahead.ts';
import { parseDefinition, renderDefinition, showDefinition } from './table-definition.ts';
import { setIfAllowed } from './target-session.ts';
import { Translation } from './translation.ts';

type Statement = Extract<Script, { action: 'run' }>;

/** Makes the target ignore DATA DIRECTORY, which names a folder on the source's machine. */
const NO_DIR_IN_CREATE = 1n << 7n;
/** The bits of sql_mode that mean the same to MySQL 8 and MariaDB. */
const COMMON_MODES = 0xeffc_00efn;
const UNKNOWN_TIME_ZONE = 1298;
const COLUMN_EXISTS = 1060;
const NOTHING_TO_DROP = 1091;

const tokensOf = (sql: Bytes, statement: Statement) => [
  ...tokenize(sql, { ...statement, sqlMode: BigInt(statement.sqlMode) }),
];

function translate(statement: Statement, translation: Translation): Bytes {
  const tokens = tokensOf(statement.sql, statement);
  const cursor = new Cursor(tokens);
  const verb = cursor.keyword;
  if (statement.views || !cursor.seek('TABLE') || (verb !== 'CREATE' && verb !== 'ALTER')) return statement.sql;
  cursor.takeCondition();
  cursor.next();
  const head = render(tokens.slice(0, cursor.at));
  const body = cursor.rest();
  if (verb === 'ALTER')
    return `${head} ${render(joinClauses(splitClauses(body).map((clause) => translation.alteration(clause))))}`;
  if (cursor.take('LIKE') || cursor.take('(', 'LIKE')) return statement.sql;
  return `${head} ${renderDefinition(translation.definition(parseDefinition(body)))}`;
}

/** SYSTEM is another zone on each machine, and the target may not know a named one. Then today's offset serves. */
async function useTimeZone(zone: string, sources: Pool | null, target: Connection): Promise<void> {
  try {
    if (zone !== 'SYSTEM' || !sources) return void (await target.run(`SET time_zone = ${quoteText(zone)}`));
  } catch (error) {
    if (!sources || !hasErrno(error, UNKNOWN_TIME_ZONE)) throw error;
  }
  const sql = `SELECT TIME_FORMAT(TIMEDIFF(CONVERT_TZ(NOW(), '+00:00', ${quoteText(zone)}), NOW()), '%H:%i')`;
  const [[offset] = []] = await sources.use((source) => source.textRows(sql));
  await target.run(`SET time_zone = ${quoteText((offset ?? '00:00').replace(/^\d/, '+$&'))}`);
}

/**
 * Leaves the connection in the statement's charset and sql_mode, so it is good for nothing else. With no source to ask,
 * the target's settings stand in for those that the log lacks.
 */
export async function replayStatement(statement: Statement, sources: Pool | null, target: Connection): Promise<void> {
  const translation = await (sources ? Translation.between(sources, target) : Translation.from(statement, target));
  const sql = translation ? translate(statement, translation) : statement.sql;
  const alteration = readAlteration(tokensOf(sql, statement));
  const present = alteration && (await showDefinition(target, alteration.table));
  if (statement.timeZone !== null) await useTimeZone(statement.timeZone, sources, target);
  if (!sources && statement.timeUs)
    await setIfAllowed(target, `timestamp = ${((statement.timeUs + 0.4) / 1e6).toFixed(7)}`);
  const ask = (server: Connection) => server.rows('SELECT @@global.explicit_defaults_for_timestamp');
  const [[explicit] = []] = await (sources ? sources.use(ask) : ask(target));
  await setIfAllowed(target, `explicit_defaults_for_timestamp = ${Number(explicit)}`);
  const logged = BigInt(statement.sqlMode);
  const sqlMode = (statement.flavor === target.server.flavor ? logged : logged & COMMON_MODES) | NO_DIR_IN_CREATE;
  const charset = quoteText(statement.clientCharset);
  await target.run(
    `SET sql_mode = ${sqlMode}, character_set_client = ${charset}, character_set_connection = ${charset}`,
  );
  try {
    await target.run(sql, 0);
  } catch (error) {
    if (!present || !hasErrno(error, COLUMN_EXISTS, NOTHING_TO_DROP)) throw error;
    const remaining = remainingClauses(alteration.clauses, present.clauses.filter(isColumn));
    if (remaining === null) throw error;
    await target.run(`${alteration.head} ${remaining}`, 0);
  }
}
