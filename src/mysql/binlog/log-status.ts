import type { Connection } from '../connection.ts';
import { quoteText } from '../sql.ts';
import { binlogDisabled } from './faults.ts';
import type { Coordinates, Place } from './position.ts';

// What a running server says about its binlog.

export type Head = Place & { readonly at: Coordinates };

/** The end of the log. The GTIDs are read first, so they never hold a transaction that lies past the offset. */
export async function readHead(connection: Connection): Promise<Head> {
  const { flavor, version } = connection.server;
  const identity =
    flavor === 'mysql'
      ? "SELECT @@server_uuid, IF(@@gtid_mode = 'ON', @@global.gtid_executed, NULL)"
      : 'SELECT @@global.server_id, @@gtid_binlog_pos';
  const [[server, gtids] = []] = await connection.textRows(identity);
  const status = flavor === 'mysql' && version >= 80200 ? 'SHOW BINARY LOG STATUS' : 'SHOW MASTER STATUS';
  const [[file, offset] = []] = await connection.textRows(status);
  if (!file) throw binlogDisabled(connection.wire.address);
  const at = { file, offset: Number(offset) };
  return { flavor, server: server ?? '', at, gtids: gtids?.replace(/\s/g, '') ?? null, loose: 'at' };
}

/** MariaDB: the place that this connection's snapshot sees, or outside a snapshot the place that any read sees. */
export async function readSnapshotCoordinates(connection: Connection): Promise<Coordinates> {
  const rows = await connection.textRows("SHOW STATUS LIKE 'binlog\\_snapshot\\_%'");
  const status = new Map(rows.map(([name, value]) => [name?.toLowerCase(), value]));
  const file = status.get('binlog_snapshot_file');
  if (!file) throw binlogDisabled(connection.wire.address);
  return { file, offset: Number(status.get('binlog_snapshot_position')) };
}

/** The server reads the file up to the offset to answer. */
const GTID_SCAN_MS = 600_000;

/** MariaDB: the GTIDs before a place, or null if the server cannot tell. */
export async function readGtidsAt(connection: Connection, { file, offset }: Coordinates): Promise<string | null> {
  const rows = await connection.textRows(`SELECT BINLOG_GTID_POS(${quoteText(file)}, ${offset})`, GTID_SCAN_MS);
  return rows[0]?.[0] ?? null;
}

/** The end of each file, oldest first. */
export async function listLogs(connection: Connection): Promise<Coordinates[]> {
  const rows = await connection.textRows('SHOW BINARY LOGS');
  return rows.map(([file, bytes]) => ({ file: file ?? '', offset: Number(bytes) }));
}

export async function readClockUs(connection: Connection): Promise<number> {
  const rows = await connection.rows('SELECT ROUND(UNIX_TIMESTAMP(NOW(6)) * 1000000)');
  return Number(rows[0]?.[0]);
}

export async function readRetentionMs(connection: Connection): Promise<number | null> {
  const rows = await connection.textRows(`SHOW GLOBAL VARIABLES WHERE Variable_name IN
    ('binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge')`);
  const settings = new Map(rows.map(([name, value]) => [name, value]));
  if (settings.get('binlog_expire_logs_auto_purge') === 'OFF') return null;
  const seconds =
    Number(settings.get('binlog_expire_logs_seconds')) || Number(settings.get('expire_logs_days')) * 86_400;
  return seconds > 0 ? seconds * 1000 : null;
}
