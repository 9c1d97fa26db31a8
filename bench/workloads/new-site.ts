import { deepStrictEqual } from 'node:assert/strict';
import { formatBytes, formatCount } from '../../src/model/text.ts';
import { newKeyFile } from '../../test/shipping/key-file.ts';
import { freePort, Server } from '../../test/support/server.ts';
import { checksums, Sysbench } from '../../test/support/sysbench.ts';
import { Tandem } from '../contenders/tandem.ts';
import { SERVER_SIZE, Target } from '../target.ts';
import type { Entrant, Trial, Workload } from '../workload.ts';

const DATABASE = 'sbtest';

/** The time is the site's, and includes the feed's snapshot. The peer is Tandem's own first copy from the source. */
export const newSite =
  (tables: number, rows: number): Workload =>
  async ({ quick, binary }) => {
    await using stack = new AsyncDisposableStack();
    const server = stack.use(await Server.start(SERVER_SIZE, 'mariadb'));
    const target = stack.use(await Target.start(DATABASE));
    const source = await server.database(DATABASE);
    const size = quick ? { tables: Math.ceil(tables / 10), rows: rows / 10 } : { tables, rows };
    const sysbench = new Sysbench(source, size);
    await sysbench.prepare();
    const expected = await checksums(source, sysbench.tables);
    await target.save();

    const throughFeed = async () => {
      const [listen, key_file] = [`127.0.0.1:${await freePort()}`, newKeyFile()];
      const feed = new Tandem(binary).with({ shipping: { listen, feeds: { shop: { source: source.url, key_file } } } });
      const site = new Tandem(binary, { changes: { shipped: `http://${listen}/shop`, key_file }, target: target.url });
      let trial: Trial;
      const served = await feed.running('SIGKILL', async () => {
        trial = await site.catchUp('SIGKILL');
        return {};
      });
      console.error(
        `  the feed's agent: ${formatBytes(served.peakMemoryBytes)}, ${served.cpuSeconds} s of processor time`,
      );
      return trial;
    };
    const entrant = (name: string, copy: () => Promise<Trial>): Entrant => ({
      name,
      async run() {
        const db = await target.restore();
        const trial = await copy();
        deepStrictEqual(await checksums(db, sysbench.tables), expected, `The copy by ${name} differs from the source.`);
        return trial;
      },
    });
    const direct = () => new Tandem(binary, { source: source.url, target: target.url }).catchUp('SIGKILL');
    const servers = stack.move();
    return {
      description: `Import ${formatCount(size.tables * size.rows)} sysbench rows in ${formatCount(size.tables)} tables at a new site`,
      amount: size.tables * size.rows,
      unit: 'rows',
      tandem: entrant('Tandem', throughFeed),
      peers: [entrant('Tandem, straight from the source', direct)],
      [Symbol.asyncDispose]: () => servers.disposeAsync(),
    };
  };
