import type { Database } from './database.ts';

/** A row that has, or had, a DLQ entry. */
export interface SharedEntry {
  readonly table: string;
  readonly keyId: string;
  /** The partition whose owner looks after it. Null until it has been shared. */
  readonly part: string | null;
  /** How often it has changed since it was last shared. */
  readonly changes: number;
}

type Named = Pick<SharedEntry, 'table' | 'keyId'>;

const PAGE_ROWS = 200;
const SELECT = 'SELECT tbl AS "table", key_id AS keyId, part, changes FROM shared_entries';
const OURS = 'pipeline = ? AND shard = ?';
const ONE = `${OURS} AND tbl = ? AND key_id = ?`;

/** Which of one shard's DLQ entries have yet to reach the DLQ topic, and which partition each goes with. */
export class SharedEntryStore {
  readonly #database: Database;
  readonly #own: readonly [pipeline: string, shard: number];

  constructor(database: Database, pipeline: string, shard: number) {
    this.#database = database;
    this.#own = [pipeline, shard];
    database.run('INSERT OR IGNORE INTO sharing VALUES (?, ?)', ...this.#own);
  }

  /** The partitions that have changed entries, with null for entries that have none. */
  dueParts(): (string | null)[] {
    const sql = `SELECT DISTINCT part FROM shared_entries INDEXED BY shared_due WHERE ${OURS} AND changes > 0`;
    return this.#database.all<Pick<SharedEntry, 'part'>>(sql, ...this.#own).map(({ part }) => part);
  }

  /** Each page is read when it is pulled. */
  *pages(part: string | null, which: 'all' | 'due'): Generator<SharedEntry[]> {
    const from = which === 'all' ? 'shared_by_part WHERE' : 'shared_due WHERE changes > 0 AND';
    const sql = `${SELECT} INDEXED BY ${from} ${OURS} AND part IS ? AND (tbl, key_id) > (?, ?)
      ORDER BY tbl, key_id LIMIT ${PAGE_ROWS}`;
    for (let last: Named | undefined = { table: '', keyId: '' }; last; ) {
      const page: SharedEntry[] = this.#database.all(sql, ...this.#own, part, last.table, last.keyId);
      if (page.length > 0) yield page;
      last = page[PAGE_ROWS - 1];
    }
  }

  partOf({ table, keyId }: Named): string | null {
    return this.#database.get<SharedEntry>(`${SELECT} WHERE ${ONE}`, ...this.#own, table, keyId)?.part ?? null;
  }

  assign({ table, keyId }: Named, part: string): void {
    this.#database.run(`UPDATE shared_entries SET part = ? WHERE ${ONE}`, part, ...this.#own, table, keyId);
  }

  /** Unless it has changed again. One with no entry left is forgotten. */
  markShared({ table, keyId, changes }: SharedEntry, hasEntry: boolean): void {
    const action = hasEntry ? 'UPDATE shared_entries SET changes = 0' : 'DELETE FROM shared_entries';
    this.#database.run(`${action} WHERE ${ONE} AND changes = ?`, ...this.#own, table, keyId, changes);
  }

  /** As `markShared`, whatever has changed. */
  disown({ table, keyId }: Named, hasEntry: boolean): void {
    const action = hasEntry ? 'UPDATE shared_entries SET changes = 0' : 'DELETE FROM shared_entries';
    this.#database.run(`${action} WHERE ${ONE}`, ...this.#own, table, keyId);
  }
}
