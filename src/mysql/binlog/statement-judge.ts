import type { SchemaChange } from '../../change/change-log.ts';
import { type Bytes, utf8Bytes } from '../../change/value.ts';
import type { ServerFacts } from '../connection.ts';
import { classifyStatement } from '../ddl/classify.ts';
import { statementLogged } from './faults.ts';
import type { QuerySession } from './query-event.ts';
import type { Dialect } from './table-map.ts';

export interface StatementSetting {
  readonly database: string;
  readonly server: Pick<ServerFacts, 'flavor' | 'version'>;
  readonly dialect: Dialect;
  readonly foldsCase: boolean;
  /** Other databases through which a statement can change rows of `database`. */
  findRelays(): Promise<readonly string[]>;
  /** The reader's own. With it, statements about the tables that it wants of other databases are given too. */
  readonly wants?: (table: string) => boolean;
}

/** Decides what a logged statement means for the pipeline's database. */
export class StatementJudge {
  readonly #setting: StatementSetting;
  #relays: readonly string[] | null = null;

  constructor(setting: StatementSetting) {
    this.#setting = setting;
  }

  /** Null for a statement that changes nothing of ours. Throws if it may have changed our rows. */
  async judge(sql: Bytes, session: QuerySession, where: string): Promise<SchemaChange | null> {
    const { database, server, dialect, foldsCase } = this.#setting;
    const { defaultDatabase, sqlMode, timeZone, clientCollationId, serverCollationId: collationId, timeUs } = session;
    const clientCharset = (clientCollationId === null ? null : dialect.charsetOf(clientCollationId)) ?? 'utf8mb4';
    const { flavor, version } = server;
    const defaults = collationId === null ? undefined : { collationId, charset: dialect.charsetOf(collationId) };
    const verdict = classifyStatement(
      { sql, defaultDatabase, sqlMode, clientCharset, timeZone, flavor, version, foldsCase, timeUs, server: defaults },
      database,
      this.#setting.wants,
    );
    if (verdict.kind === 'schema' || verdict.kind === 'ignore') {
      // It may have made a trigger, a view or a routine.
      this.#relays = null;
      return verdict.kind === 'schema' ? verdict.change : null;
    }
    if (verdict.mayTouchDatabase) throw statementLogged(where, `it may have changed rows of ${database}`);
    this.#relays ??= await this.#setting.findRelays();
    const relay = this.#relays.find(
      (name) => name.toLowerCase() === defaultDatabase.toLowerCase() || namesDatabase(sql, name),
    );
    if (relay === undefined) return null;
    throw statementLogged(
      where,
      `a trigger, view, routine or cascade may have carried it from ${relay} to ${database}`,
    );
  }
}

/** Whether the SQL has the name before a dot. */
export function namesDatabase(sql: Bytes, database: string): boolean {
  const name = utf8Bytes(database)
    .replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')
    .replace(/[`"]/g, '$&+');
  return new RegExp(`(?<![\\w$])${name}[\`"]?\\s*(?:\\.|/\\*)`, 'i').test(sql);
}
