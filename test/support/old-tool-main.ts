import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { setTimeout } from 'node:timers/promises';
import { createConnection } from 'mysql2/promise';

// A replication tool that knows nothing of Tandem: it replays what triggers have put in `old_log`, late, row by row.

const { sources, targets, table, guarded, lagMs, cursorFile, lastSeq } = JSON.parse(process.argv[2]);
const from = await Promise.all(sources.map((url) => createConnection(url)));
const to = await Promise.all(targets.map((url) => createConnection(url)));
// Whatever then shows in a target's binlog is someone else's.
for (const target of to) await target.query('SET sql_log_bin = 0');
const cursors = existsSync(cursorFile) ? JSON.parse(readFileSync(cursorFile, 'utf8')) : sources.map(() => 0);

const NEWER = 'VALUES(sync_seq) >= COALESCE(sync_seq, 0)';
const UPSERT = guarded
  ? `INSERT INTO ${table} (id, seller_id, v, sync_seq) VALUES (?, ?, ?, ?) ON DUPLICATE KEY UPDATE
      seller_id = IF(${NEWER}, VALUES(seller_id), seller_id), v = IF(${NEWER}, VALUES(v), v),
      sync_seq = IF(${NEWER}, VALUES(sync_seq), sync_seq)`
  : `REPLACE INTO ${table} (id, seller_id, v) VALUES (?, ?, ?)`;
const DELETE = `DELETE FROM ${table} WHERE id = ?${guarded ? ' AND COALESCE(sync_seq, 0) <= ?' : ''}`;
const DEADLOCK = 1213;

async function deliver({ id, seller_id, v, gone, ms }) {
  for (const [shard, target] of to.entries()) {
    if (gone || seller_id % to.length !== shard) await target.query(DELETE, [id, ms]);
    else await target.query(UPSERT, [id, seller_id, v, ms]);
  }
}

for (;;) {
  for (const [index, source] of from.entries()) {
    const sql = 'SELECT * FROM old_log WHERE tbl = ? AND seq > ? ORDER BY seq LIMIT 200';
    for (const change of (await source.query(sql, [table, cursors[index]]))[0]) {
      if (change.ms > Date.now() - lagMs) break;
      const delivered = await deliver(change).then(
        () => true,
        (error) => (error.errno === DEADLOCK ? false : Promise.reject(error)),
      );
      if (!delivered) break;
      cursors[index] = change.seq;
      writeFileSync(`${cursorFile}.new`, JSON.stringify(cursors));
      renameSync(`${cursorFile}.new`, cursorFile);
      if (index === 0 && change.seq === lastSeq) process.exit(0);
    }
  }
  await setTimeout(50);
}
