import { deepStrictEqual, notDeepStrictEqual } from 'node:assert/strict';
import { formatCount } from '../../agent/text/quantities.ts';
import type { Database } from '../../test/support/database.ts';
import { Server } from '../../test/support/server.ts';
import { checksums, Sysbench } from '../../test/support/sysbench.ts';
import { replicateNatively } from '../contenders/native-replica.ts';
import { Tandem } from '../contenders/tandem.ts';
import { SERVER_SIZE, shutDownSettled, Target } from '../target.ts';
import type { Entrant, Trial, Workload } from '../workload.ts';

/** What a source holds, and the backlog that is then written to it. */
export interface Traffic {
  readonly description: string;
  readonly tables: string[];
  readonly changes: number;
  fill(): Promise<void>;
  writeBacklog(): Promise<void>;
}

const DATABASE = 'sbtest';
const REPLICA_THREADS = [4, 16, 64];

export function writeOnly(source: Database, quick: boolean): Traffic {
  const size = { tables: 4, rows: quick ? 10_000 : 250_000 };
  const transactions = quick ? 5000 : 100_000;
  const sysbench = new Sysbench(source, size);
  const data = `${size.tables} × ${formatCount(size.rows)} rows`;
  return {
    description: `${formatCount(transactions)} sysbench oltp_write_only transactions, uniform over ${data}`,
    tables: sysbench.tables,
    changes: transactions * 4,
    fill: () => sysbench.prepare(),
    writeBacklog: () => sysbench.run(transactions),
  };
}

/** Each entrant starts from the same files of a level target, and clears the same backlog. */
export function catchUp(trafficFor: (source: Database, quick: boolean) => Traffic): Workload {
  return async ({ quick, binary }) => {
    await using stack = new AsyncDisposableStack();
    const server = stack.use(await Server.start(SERVER_SIZE, 'mariadb'));
    const target = stack.use(await Target.start(DATABASE));
    const source = await server.database(DATABASE);
    const traffic = trafficFor(source, quick);
    const position = () => source.value('SELECT @@gtid_binlog_pos');

    await traffic.fill();
    // Both kinds of reader then find their place at the start of a file.
    await source.query('FLUSH BINARY LOGS');
    const tandem = new Tandem(binary, source.url, target.url);
    await tandem.catchUp('SIGTERM');
    tandem.save();
    await target.save();

    const from = await position();
    await traffic.writeBacklog();
    const backlog = { sourcePort: server.port, from, to: await position() };
    const expected = await checksums(source, traffic.tables);
    await shutDownSettled(server);
    await server.launch();

    const entrant = (name: string, clear: (db: Database) => Promise<Trial>): Entrant => ({
      name,
      async run() {
        const db = await target.restore();
        notDeepStrictEqual(await checksums(db, traffic.tables), expected, 'The target has no backlog to clear.');
        const trial = await clear(db);
        deepStrictEqual(await checksums(db, traffic.tables), expected, `The copy by ${name} differs from the source.`);
        return trial;
      },
    });
    const servers = stack.move();
    return {
      description: `Clear a backlog of ${traffic.description}`,
      amount: traffic.changes,
      unit: 'changes',
      tandem: entrant('Tandem', () => {
        tandem.restore();
        return tandem.catchUp('SIGKILL');
      }),
      peers: REPLICA_THREADS.map((threads) =>
        entrant(`MariaDB replica, ${threads} threads`, (db) => replicateNatively(db, backlog, threads)),
      ),
      [Symbol.asyncDispose]: () => servers.disposeAsync(),
    };
  };
}
