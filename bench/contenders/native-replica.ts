import type { Database } from '../../test/support/database.ts';
import type { Trial } from '../workload.ts';

export interface Backlog {
  readonly sourcePort: number;
  /** GTID positions. */
  readonly from: string;
  readonly to: string;
}

export async function startReplica(
  target: Database,
  { sourcePort, from }: Omit<Backlog, 'to'>,
  threads: number,
): Promise<void> {
  await target.query(
    `SET GLOBAL slave_parallel_mode = optimistic, slave_parallel_threads = ?, gtid_slave_pos = ?;
     CHANGE MASTER TO master_host = '127.0.0.1', master_port = ?, master_user = 'root', master_use_gtid = slave_pos;
     START SLAVE`,
    [threads, from, sourcePort],
  );
}

export async function replicaReaches(target: Database, position: string): Promise<void> {
  while ((await target.value('SELECT MASTER_GTID_WAIT(?, 1)', [position])) !== 0) {
    const [status] = await target.query('SHOW SLAVE STATUS');
    const error = status.Last_SQL_Error || status.Last_IO_Error;
    if (error) throw new Error(`The replica stopped: ${error}`);
  }
}

/** Times MariaDB's own parallel replica from `START SLAVE` until it has applied the backlog. */
export async function replicateNatively(target: Database, backlog: Backlog, threads: number): Promise<Trial> {
  const startMs = performance.now();
  await startReplica(target, backlog, threads);
  await replicaReaches(target, backlog.to);
  return { seconds: (performance.now() - startMs) / 1000 };
}
