import { z } from 'zod';
import type { Key } from '../change/key.ts';
import type { Database } from './database.ts';

export const DLQ_REASONS = ['rejected', 'missing', 'different', 'extra', 'unverified', 'unreadable'] as const;
export type DlqReason = (typeof DLQ_REASONS)[number];

const shownRow = z.record(z.string(), z.string().nullable());

/** Column names with values as people read them. */
export type ShownRow = z.infer<typeof shownRow>;

export interface DlqEntry {
  readonly id: number;
  readonly pipeline: string;
  readonly table: string;
  readonly key: ShownRow;
  readonly reason: DlqReason;
  readonly error: string | null;
  readonly opened_ms: number;
}

export interface Parked {
  readonly table: string;
  readonly keyId: string;
  readonly key: Key;
  readonly shownKey: ShownRow;
  readonly reason: DlqReason;
  readonly error: string | null;
  readonly sourceRow: ShownRow | null;
}

export interface DlqFilter {
  readonly pipeline?: string | undefined;
  readonly table?: string | undefined;
  readonly reason?: string | undefined;
  readonly afterId?: number | undefined;
  readonly limit: number;
}

/** One entry for each row that is not known to be right on the target. */
export class DlqStore {
  readonly #database: Database;
  readonly #nowMs: () => number;

  constructor(database: Database, nowMs: () => number) {
    this.#database = database;
    this.#nowMs = nowMs;
  }

  park(pipeline: string, shard: number, rows: readonly Parked[]): void {
    const sql = `INSERT INTO dlq (pipeline, shard, tbl, key_id, key, key_text, reason, error, source_row, opened_ms)
      VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
      ON CONFLICT DO UPDATE SET reason = excluded.reason, error = excluded.error, source_row = excluded.source_row`;
    this.#database.transaction(() => {
      for (const { table, keyId, key, shownKey, reason, error, sourceRow } of rows) {
        const [keyJson, keyText, row] = [JSON.stringify(key), JSON.stringify(shownKey), JSON.stringify(sourceRow)];
        this.#database.run(
          sql,
          pipeline,
          shard,
          table,
          keyId,
          keyJson,
          keyText,
          reason,
          error,
          row,
          Math.round(this.#nowMs()),
        );
      }
    });
  }

  settle(pipeline: string, shard: number, table: string, keyIds: readonly string[]): void {
    const sql = 'DELETE FROM dlq WHERE pipeline = ? AND tbl = ? AND key_id = ? AND shard = ?';
    this.#database.transaction(() => {
      for (const id of keyIds) this.#database.run(sql, pipeline, table, id, shard);
    });
  }

  /** Removes some of a table's entries, and says whether there were any. */
  clearSome(pipeline: string, shard: number, table: string): boolean {
    const sql =
      'DELETE FROM dlq WHERE id IN (SELECT id FROM dlq WHERE pipeline = ? AND tbl = ? AND shard = ? LIMIT 2000)';
    return this.#database.run(sql, pipeline, table, shard) > 0;
  }

  holds(pipeline: string, table: string, keyId: string): boolean {
    return (
      this.#database.get('SELECT 1 FROM dlq WHERE pipeline = ? AND tbl = ? AND key_id = ?', pipeline, table, keyId) !==
      undefined
    );
  }

  hasEntries(pipeline: string, table: string): boolean {
    const sql = 'SELECT 1 FROM dlq_counts WHERE pipeline = ? AND tbl = ? AND entries > 0';
    return this.#database.get(sql, pipeline, table) !== undefined;
  }

  summary(pipeline: string): { open: number; oldest_age_ms: number | null } {
    const count = 'SELECT total(entries) AS open FROM dlq_counts WHERE pipeline = ?';
    const first = 'SELECT opened_ms FROM dlq WHERE pipeline = ? ORDER BY id LIMIT 1';
    const oldest = this.#database.get<{ opened_ms: number }>(first, pipeline);
    return {
      open: this.#database.get<{ open: number }>(count, pipeline)?.open ?? 0,
      oldest_age_ms: oldest ? Math.max(0, Math.round(this.#nowMs()) - oldest.opened_ms) : null,
    };
  }

  list({ pipeline, table, reason, afterId = 0, limit }: DlqFilter): DlqEntry[] {
    const sql = `SELECT id, pipeline, tbl AS "table", key_text AS key, reason, error, opened_ms FROM dlq
      WHERE id > ? AND pipeline = coalesce(?, pipeline) AND tbl = coalesce(?, tbl) AND reason = coalesce(?, reason)
      ORDER BY id LIMIT ?`;
    return this.#database
      .all<Omit<DlqEntry, 'key'> & { key: string }>(
        sql,
        afterId,
        pipeline ?? null,
        table ?? null,
        reason ?? null,
        limit,
      )
      .map((entry) => ({ ...entry, key: this.#database.parse(shownRow, entry.key) }));
  }
}
