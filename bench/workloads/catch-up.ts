import { deepStrictEqual, notDeepStrictEqual } from 'node:assert/strict';
import type { Database } from '../../test/support/database.ts';
import { type Flavor, Server } from '../../test/support/server.ts';
import { positionOf, replicateNatively } from '../contenders/native-replica.ts';
import { preparedStatements } from '../contenders/prepared-statements.ts';
import { Tandem } from '../contenders/tandem.ts';
import { DelayLine } from '../delay-line.ts';
import { rowSums } from '../row-sums.ts';
import { SERVER_SIZE, shutDownSettled, Target } from '../target.ts';
import type { Traffic } from '../traffic/traffic.ts';
import type { Entrant, Trial, Workload } from '../workload.ts';

const DATABASE = 'sbtest';

interface CatchUpOptions {
  readonly flavor?: Flavor;
  readonly settings?: object;
  /** The replica's thread counts to try. */
  readonly threads?: readonly number[];
  readonly withLimit?: boolean;
  /** The round trip from Tandem to the target, and from the replica to the source. */
  readonly distanceMs?: number;
}

/** Each entrant starts from the same files of a level target, and clears the same backlog. */
export function catchUp(
  trafficFor: (source: Database, quick: boolean) => Traffic,
  { flavor = 'mariadb', settings = {}, threads = [16, 64], withLimit = false, distanceMs = 0 }: CatchUpOptions = {},
): Workload {
  return async ({ quick, binary }) => {
    await using stack = new AsyncDisposableStack();
    const server = stack.use(await Server.start(SERVER_SIZE, flavor));
    const target = stack.use(await Target.start(DATABASE, flavor));
    const source = await server.database(DATABASE);
    const traffic = trafficFor(source, quick);

    await traffic.fill();
    // Both kinds of reader then find their place at the start of a file.
    await source.query('FLUSH BINARY LOGS');
    const [toSource, toTarget] = await Promise.all(
      [server, target.server].map(async ({ port }) => stack.use(await DelayLine.to(port))),
    );
    const targetUrl = distanceMs > 0 ? target.url.replace(`:${target.server.port}`, `:${toTarget.port}`) : target.url;
    const tandem = new Tandem(binary, { source: source.url, target: targetUrl, ...settings });
    await tandem.catchUp('SIGTERM');
    for (const line of [toSource, toTarget]) line.roundTripMs = distanceMs;
    tandem.save();
    await target.save();

    const from = await positionOf(source);
    await traffic.writeBacklog();
    const backlog = { sourcePort: distanceMs > 0 ? toSource.port : server.port, from, to: await positionOf(source) };
    const sums = await rowSums(source, traffic.tables);
    const expected = await sums(source);
    const prepared = withLimit ? await preparedStatements(source, await target.restore(), traffic.tables) : null;
    await shutDownSettled(server);
    await server.launch();

    const entrant = (name: string, clear: (db: Database) => Promise<Trial>): Entrant => ({
      name,
      async run() {
        const db = await target.restore();
        notDeepStrictEqual(await sums(db), expected, 'The target has no backlog to clear.');
        const trial = await clear(db);
        deepStrictEqual(await sums(db), expected, `The copy by ${name} differs from the source.`);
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
      peers: threads.map((count) =>
        entrant(`${flavor === 'mysql' ? 'MySQL' : 'MariaDB'} replica, ${count} threads`, (db) =>
          replicateNatively(db, backlog, count),
        ),
      ),
      ...(prepared && { limit: entrant('Limit: prepared statements', prepared) }),
      [Symbol.asyncDispose]: () => servers.disposeAsync(),
    };
  };
}
