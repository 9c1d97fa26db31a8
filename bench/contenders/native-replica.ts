import type { Database } from '../../test/support/database.ts';
import type { Trial } from '../workload.ts';

export interface Backlog {
  readonly sourcePort: number;
  /** GTID positions. */
  readonly from: string;
  readonly to: string;
}

export const positionOf = (source: Database): Promise<string> =>
  source.value(source.server.flavor === 'mysql' ? 'SELECT @@global.gtid_executed' : 'SELECT @@gtid_binlog_pos');

const START = {
  mariadb: `SET GLOBAL slave_parallel_mode = optimistic, slave_parallel_threads = ?, gtid_slave_pos = ?;
    CHANGE MASTER TO master_host = '127.0.0.1', master_port = ?, master_user = 'root', master_use_gtid = slave_pos;
    START SLAVE`,
  mysql: `SET GLOBAL replica_parallel_workers = ?; SET GLOBAL gtid_purged = CONCAT('+', ?);
    CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = ?, source_user = 'root', source_auto_position = 1;
    START REPLICA`,
};

export async function startReplica(
  target: Database,
  { sourcePort, from }: Omit<Backlog, 'to'>,
  threads: number,
): Promise<void> {
  await target.query(START[target.server.flavor], [threads, from, sourcePort]);
}

export async function replicaReaches(target: Database, position: string): Promise<void> {
  const wait = target.server.flavor === 'mysql' ? 'WAIT_FOR_EXECUTED_GTID_SET' : 'MASTER_GTID_WAIT';
  while ((await target.value(`SELECT ${wait}(?, 1)`, [position])) !== 0) {
    const [status] = await target.query('SHOW REPLICA STATUS');
    const error = status.Last_SQL_Error || status.Last_IO_Error;
    if (error) throw new Error(`The replica stopped: ${error}`);
  }
}

/** Times the server's own parallel replica from its start until it has applied the backlog. */
export async function replicateNatively(target: Database, backlog: Backlog, threads: number): Promise<Trial> {
  const startMs = performance.now();
  await startReplica(target, backlog, threads);
  await replicaReaches(target, backlog.to);
  return { seconds: (performance.now() - startMs) / 1000 };
}
