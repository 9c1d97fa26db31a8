import type { Read } from './rig.ts';

export const OUTBOX = `CREATE TABLE outbox (
  id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, topic VARCHAR(80), k VARCHAR(40), headers JSON, payload LONGTEXT,
  path VARCHAR(3), sent BOOL NOT NULL DEFAULT 0, KEY (path, sent)
)`;
export const COLUMNS = { table: 'outbox', key: 'k', payload: 'payload' };

export const texts = (messages: Read[]) => messages.map(({ key, value }) => `${key}=${value}`);

/** Each key's payloads, as a consumer meets them. A key in two partitions would be in no order, and counts as two. */
export function histories(messages: Read[]): string[] {
  const byKey = Map.groupBy(messages, ({ key, partition }) => `${partition} ${key}`);
  return [...byKey.values()].map((some) => `${some[0].key}: ${some.map(({ value }) => value).join(' ')}`).sort();
}

/** The same of the outbox's rows, where each key has one writer. */
export async function historiesIn(db): Promise<string[]> {
  const rows = await db.rows('SELECT k, payload FROM outbox ORDER BY id');
  return histories(rows.map(([key, value]) => ({ key, value, partition: 0 })));
}
