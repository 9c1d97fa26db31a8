import { deepStrictEqual } from 'node:assert/strict';
import { formatCount } from '../../src/model/text.ts';
import { Server } from '../../test/support/server.ts';
import { Tandem } from '../contenders/tandem.ts';
import { SERVER_SIZE, Target } from '../target.ts';
import { repeat } from '../traffic/procedures.ts';
import type { Entrant, Workload } from '../workload.ts';

const SOURCES = ['buyer_0', 'buyer_1'];
const SHARDS = ['seller_0', 'seller_1', 'seller_2'];
const TABLES = {
  orders: { shard_by: 'seller' },
  order_lines: { shard_by: { table: 'orders', match: { order_id: 'id' }, column: 'seller' } },
};

/** Counts and sums up the orders and the lines that these databases hold, where the order's seller passes a test. */
const sumsOf = (databases: string[], test: string) => {
  const all = (select: (database: string) => string) =>
    `SELECT COUNT(*), SUM(CRC32(cells)) FROM (${databases.map(select).join(' UNION ALL ')}) cells`;
  return `${all((db) => `SELECT CONCAT_WS(',', id, seller, state, note) cells FROM ${db}.orders WHERE ${test}`)} UNION ALL
    ${all(
      (db) => `SELECT CONCAT_WS(',', l.id, order_id, cents) cells
        FROM ${db}.order_lines l LEFT JOIN ${db}.orders o ON o.id = order_id WHERE ${test}`,
    )}`;
};

/** The peer is Tandem itself, when it copies each source whole to a database of its own. */
export const reshard =
  (fullOrders: number): Workload =>
  async ({ quick, binary }) => {
    await using stack = new AsyncDisposableStack();
    const server = stack.use(await Server.start(SERVER_SIZE, 'mariadb'));
    const target = stack.use(await Target.start('unused'));
    const orders = (quick ? fullOrders / 20 : fullOrders) / SOURCES.length;
    const sources = await Promise.all(SOURCES.map((name) => server.database(name)));
    const urlOf = (name: string) => `mysql://root@127.0.0.1:${target.server.port}/${name}`;
    for (const source of sources)
      await source.query(`CREATE TABLE orders (id INT PRIMARY KEY, seller INT, state VARCHAR(10), note CHAR(32));
        CREATE TABLE order_lines (id INT PRIMARY KEY, order_id INT, cents INT, KEY (order_id))`);
    const merged = { source: sources.map(({ url }) => url), target: { shards: SHARDS.map(urlOf) }, tables: TABLES };
    const resharding = new Tandem(binary, merged);
    const plain = new Tandem(binary, ...sources.map(({ url, name }) => ({ source: url, target: urlOf(name) })));
    for (const tandem of [resharding, plain]) {
      await tandem.catchUp('SIGTERM');
      tandem.save();
    }
    await target.save();

    for (const [at, source] of sources.entries())
      await repeat(
        source,
        orders,
        `SET @id = ${at * orders} + i;
        INSERT INTO orders VALUES (@id, CRC32(@id) % 1000, 'new', MD5(@id));
        INSERT INTO order_lines VALUES (3 * @id, @id, 100), (3 * @id + 1, @id, 200), (3 * @id + 2, @id, 300);
        UPDATE orders SET state = 'paid', seller = seller + (i % 100 = 0) WHERE id = @id;
        DELETE FROM order_lines WHERE id = 3 * @id + 2 AND i % 10 = 0`,
      );

    /** `shares` pairs each database of the target with what it must hold. */
    const entrant = (name: string, tandem: Tandem, shares: [string, string][]): Entrant => ({
      name,
      async run() {
        const db = await target.restore();
        tandem.restore();
        const trial = await tandem.catchUp('SIGKILL');
        for (const [copy, wanted] of shares)
          deepStrictEqual(await db.rows(sumsOf([copy], 'TRUE')), await server.admin.rows(wanted), `${copy} differs.`);
        return trial;
      },
    });
    const byShard = SHARDS.map((name, at) => [name, sumsOf(SOURCES, `seller % ${SHARDS.length} = ${at}`)]);
    const bySource = SOURCES.map((name) => [name, sumsOf([name], 'TRUE')]);
    const servers = stack.move();
    return {
      description: `Merge 2 sources into 3 shards: ${formatCount(orders * SOURCES.length)} orders, whose lines take their shard from them`,
      amount: orders * SOURCES.length * 5.1,
      unit: 'changes',
      tandem: entrant('Tandem', resharding, byShard),
      peers: [entrant('Tandem, two plain pipelines', plain, bySource)],
      [Symbol.asyncDispose]: () => servers.disposeAsync(),
    };
  };
