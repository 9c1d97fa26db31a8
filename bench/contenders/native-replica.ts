import type { Database } from '../../test/support/database.ts';
import type { Trial } from '../workload.ts';

export interface Backlog {
  readonly sourcePort: number;
  /** GTID positions. */
  readonly from: string;
  readonly to: string;
}

/** Times MariaDB's own parallel replica from `START SLAVE` until it has applied the backlog. */
export async function replicateNatively(target: Database, backlog: Backlog, threads: number): Promise<Trial> {
  await target.query(
    `SET GLOBAL slave_parallel_mode = optimistic, slave_parallel_threads = ?, gtid_slave_pos = ?;
     CHANGE MASTER TO master_host = '127.0.0.1', master_port = ?, master_user = 'root', master_use_gtid = slave_pos`,
    [threads, backlog.from, backlog.sourcePort],
  );
  const startMs = performance.now();
  await target.query('START SLAVE');
  while ((await target.value('SELECT MASTER_GTID_WAIT(?, 1)', [backlog.to])) !== 0) {
    const [status] = await target.query('SHOW SLAVE STATUS');
    const error = status.Last_SQL_Error || status.Last_IO_Error;
    if (error) throw new Error(`The replica stopped: ${error}`);
  }
  return { seconds: (performance.now() - startMs) / 1000 };
}
