import { deepStrictEqual, notDeepStrictEqual, rejects } from 'node:assert/strict';
import { Agent, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createPool } from 'mysql2/promise';
import { formatCount } from '../../src/model/text.ts';
import { chunks } from '../../src/runtime/waiting.ts';
import type { Database } from '../../test/support/database.ts';
import { freePort, Server } from '../../test/support/server.ts';
import { Tandem } from '../contenders/tandem.ts';
import { rowSums } from '../row-sums.ts';
import { SERVER_SIZE, Target } from '../target.ts';
import { timed } from '../timed.ts';
import type { Entrant, Trial, Workload } from '../workload.ts';

const DATABASE = 'bank';
const TOKEN = 'a token for the benchmark';
const SCRIPT_CONNECTIONS = 8;

/** A table of payments, with a script that copies rows by key, as a team without Tandem would write. */
async function payments(rows: number) {
  await using stack = new AsyncDisposableStack();
  const server = stack.use(await Server.start(SERVER_SIZE, 'mariadb'));
  const target = stack.use(await Target.start(DATABASE));
  const source = await server.database(DATABASE);
  await source.query(`CREATE TABLE payments (id INT PRIMARY KEY, cents BIGINT, state VARCHAR(10), memo CHAR(32));
    INSERT INTO payments SELECT seq, seq, 'new', MD5(seq) FROM seq_1_to_${rows}`);
  const [from, to] = [source.url, target.url].map((uri) => createPool({ uri, connectionLimit: SCRIPT_CONNECTIONS }));
  stack.defer(async () => void (await Promise.all([from.end(), to.end()])));
  const copyByScript = async (ids: number[]) => {
    const [found] = await from.query({ sql: 'SELECT * FROM payments WHERE id IN (?)', rowsAsArray: true }, [ids]);
    await to.query('REPLACE INTO payments VALUES ?', [found]);
  };
  const sums = await rowSums(source, ['payments']);
  /** Times work that must make the target equal to the source. */
  const mends = async (db: Database, work: () => Promise<Trial>) => {
    notDeepStrictEqual(await sums(db), await sums(source), 'The target has nothing to mend.');
    const trial = await work();
    deepStrictEqual(await sums(db), await sums(source), 'The copy differs from the source.');
    return trial;
  };
  const servers = stack.move();
  return { source, target, copyByScript, mends, dispose: () => servers.disposeAsync() };
}

/** Starts each call at its own time, whether or not earlier ones have been answered, and times it from then. */
async function atRate(perSecond: number, count: number, call: (at: number) => Promise<unknown>): Promise<Trial> {
  const startMs = performance.now();
  const calls: Promise<number>[] = [];
  const failures: unknown[] = [];
  while (calls.length < count) {
    const dueMs = startMs + (calls.length * 1000) / perSecond;
    if (dueMs > performance.now()) await sleep(1);
    else calls.push(call(calls.length).then(() => performance.now() - dueMs, failures.push.bind(failures)));
  }
  const times = (await Promise.all(calls)).sort((a, b) => a - b);
  if (failures.length > 0) throw new Error(`${failures.length} of ${count} calls failed.`, { cause: failures[0] });
  const latencyMs = { p50: times[Math.floor(count * 0.5)], p99: times[Math.floor(count * 0.99)] };
  return { seconds: (performance.now() - startMs) / 1000, latencyMs };
}

function syncOverHttp(agent: Agent, port: number, id: number): Promise<void> {
  const call = { agent, host: '127.0.0.1', port, method: 'POST', path: '/v1/pipelines/bench/sync' };
  return new Promise((resolve, reject) => {
    request({ ...call, headers: { authorization: `Bearer ${TOKEN}` } }, async (response) => {
      const answer = await json(response).catch((error) => error);
      if (response.statusCode === 200 && answer.synced) resolve();
      else reject(new Error(JSON.stringify(answer)));
    })
      .on('error', reject)
      .end(JSON.stringify({ table: 'payments', key: { id } }));
  });
}

/** The pipeline is paused, so only the calls can have made the copy right. */
export const forceSync =
  (perSecond: number): Workload =>
  async ({ quick, binary }) => {
    const count = perSecond * (quick ? 2 : 10);
    const { source, target, copyByScript, mends, dispose } = await payments(count);
    const port = await freePort();
    const http = { listen: `127.0.0.1:${port}`, token: TOKEN };
    const tandem = new Tandem(binary, { source: source.url, target: target.url }).with({ http });
    await tandem.catchUp('SIGTERM');
    const db = await target.server.session(DATABASE);
    // A prime step visits every id once, in a scattered order.
    const idAt = (at: number) => 1 + ((at * 7919) % count);
    const callAll = async (call: (id: number) => Promise<unknown>) => {
      // This second is not timed, because a new process is slow until its code has been compiled.
      await atRate(perSecond, perSecond, (at) => call(idAt(at)));
      await source.query('UPDATE payments SET cents = cents + 1');
      return mends(db, () => atRate(perSecond, count, (at) => call(idAt(at))));
    };
    const byTandem = () =>
      tandem.running('SIGTERM', async () => {
        await tandem.command('pause', 'bench');
        const connections = new Agent({ keepAlive: true, maxSockets: 256 });
        const trial = await callAll((id) => syncOverHttp(connections, port, id));
        connections.destroy();
        await tandem.command('resume', 'bench');
        return trial;
      });
    return {
      description: `Copy ${formatCount(count)} changed rows, one in each call, at ${formatCount(perSecond)} calls a second`,
      amount: count,
      unit: 'calls',
      tandem: { name: 'Tandem, over HTTP', run: byTandem },
      peers: [{ name: 'A SELECT and a REPLACE', run: () => callAll((id) => copyByScript([id])) }],
      [Symbol.asyncDispose]: dispose,
    };
  };

/** Every row of the target is damaged, and a sweep parks them. */
export const dlqReplay =
  (fullCount: number): Workload =>
  async ({ quick, binary }) => {
    const count = quick ? fullCount / 50 : fullCount;
    const { source, target, copyByScript, mends, dispose } = await payments(count);
    const tandem = new Tandem(binary, { source: source.url, target: target.url, repair: { auto: false } });
    await tandem.running('SIGTERM', async () => {
      await target.server.admin.query(`UPDATE ${DATABASE}.payments SET state = 'wrong'`);
      await rejects(tandem.command('verify'), { code: 1 });
      return {};
    });
    tandem.save();
    await target.save();
    const entrant = (name: string, work: () => Promise<Trial>): Entrant => ({
      name,
      run: async () => mends(await target.restore(), work),
    });
    const ids = Array.from({ length: count }, (_, at) => at + 1);
    const byScript = async () => {
      for (const some of chunks(ids, 1000)) await copyByScript(some);
    };
    return {
      description: `Replay ${formatCount(count)} DLQ entries`,
      amount: count,
      unit: 'entries',
      tandem: entrant('Tandem', () => {
        tandem.restore();
        return tandem.running('SIGKILL', () => timed(() => tandem.command('dlq', 'replay', '--all')));
      }),
      peers: [entrant('A SELECT and a REPLACE for each 1,000', () => timed(byScript))],
      [Symbol.asyncDispose]: dispose,
    };
  };
