import { deepStrictEqual } from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { rmSync } from 'node:fs';
import { promisify } from 'node:util';
import { formatCount, plural } from '../../src/model/text.ts';
import type { Database } from '../../test/support/database.ts';
import { scratchFolder, tool } from '../../test/support/scratch.ts';
import { Server } from '../../test/support/server.ts';
import { checksums, Sysbench } from '../../test/support/sysbench.ts';
import { Tandem } from '../contenders/tandem.ts';
import { SERVER_SIZE, Target } from '../target.ts';
import { manyTables, SMALL_TABLE_ROWS } from '../traffic/shapes.ts';
import { sysbenchSize } from '../traffic/write-only.ts';
import type { Entrant, Trial, Workload } from '../workload.ts';

const DATABASE = 'sbtest';
const run = (program: string, ...args: string[]) => promisify(execFile)(tool(program), args);
const login = (port: number) => ['--host=127.0.0.1', `--port=${port}`, '--user=root'];

async function timed(work: () => Promise<unknown>): Promise<Trial> {
  const startMs = performance.now();
  await work();
  return { seconds: (performance.now() - startMs) / 1000 };
}

/** The rows that a source starts with. */
interface Contents {
  readonly description: string;
  readonly tables: string[];
  readonly rows: number;
  fill(): Promise<unknown>;
}

type MakeContents = (source: Database, quick: boolean) => Contents;

const sysbenchRows =
  (tables: number, scale = 1): MakeContents =>
  (source, quick) => {
    const usual = sysbenchSize(quick);
    const rows = usual.tables * usual.rows * scale;
    const sysbench = new Sysbench(source, { tables, rows: rows / tables });
    const description = `${formatCount(rows)} sysbench rows in ${plural(tables, 'table')}`;
    return { description, tables: sysbench.tables, rows, fill: () => sysbench.prepare() };
  };

const smallTables: MakeContents = (source, quick) => {
  const { tables, fill } = manyTables(source, quick);
  const description = `${formatCount(tables.length)} tables of ${SMALL_TABLE_ROWS} rows`;
  return { description, tables, rows: tables.length * SMALL_TABLE_ROWS, fill };
};

async function filledSource(makeContents: MakeContents, quick: boolean) {
  await using stack = new AsyncDisposableStack();
  const server = stack.use(await Server.start(SERVER_SIZE, 'mariadb'));
  const target = stack.use(await Target.start(DATABASE));
  const source = await server.database(DATABASE);
  const { description, tables, rows, fill } = makeContents(source, quick);
  await fill();
  const servers = stack.move();
  const facts = { amount: rows, unit: 'rows', [Symbol.asyncDispose]: () => servers.disposeAsync() };
  return { source, target, tables, description, facts };
}

/** `peerThreads` has the thread counts to try mydumper and myloader with. */
const firstCopy =
  (makeContents: MakeContents, peerThreads = [2, 4]): Workload =>
  async ({ quick, binary }) => {
    const { source, target, tables, description, facts } = await filledSource(makeContents, quick);
    const expected = await checksums(source, tables);
    await target.save();
    const entrant = (name: string, copy: () => Promise<Trial>): Entrant => ({
      name,
      async run() {
        const db = await target.restore();
        const trial = await copy();
        deepStrictEqual(await checksums(db, tables), expected, `The copy by ${name} differs from the source.`);
        return trial;
      },
    });
    const dumpAndLoad = (threads: number) => async () => {
      const folder = scratchFolder('dump');
      const trial = await timed(async () => {
        await run(
          'mydumper',
          ...login(source.server.port),
          `--database=${DATABASE}`,
          `--threads=${threads}`,
          // Unless it is told to split a table, it reads and loads each with one thread.
          ...(tables.length < threads ? [`--rows=${Math.ceil(facts.amount / threads)}`] : []),
          `--outputdir=${folder}`,
        );
        await run('myloader', ...login(target.server.port), `--threads=${threads}`, `--directory=${folder}`);
      });
      rmSync(folder, { recursive: true });
      return trial;
    };
    return {
      ...facts,
      description: `Copy ${description} to an empty target`,
      tandem: entrant('Tandem', () =>
        new Tandem(binary, { source: source.url, target: target.url }).catchUp('SIGKILL'),
      ),
      peers: peerThreads.map((threads) => entrant(`mydumper and myloader, ${threads} threads`, dumpAndLoad(threads))),
    };
  };

export const snapshot = firstCopy(sysbenchRows(4));
export const snapshotOneTable = firstCopy(sysbenchRows(1));
export const snapshotManyTables = firstCopy(smallTables);
export const longSnapshot = firstCopy(sysbenchRows(4, 10), []);

/** Each command exits 0 only if it finds the tables equal. */
export const sweep: Workload = async ({ quick, binary }) => {
  const { source, target, tables, facts } = await filledSource(sysbenchRows(4), quick);
  const tandem = new Tandem(binary, { source: source.url, target: target.url });
  await tandem.catchUp('SIGTERM');
  const dsn = (port: number) => `h=127.0.0.1,P=${port},u=root`;
  const compare = [
    '--print',
    `--databases=${DATABASE}`,
    `--tables=${tables}`,
    dsn(source.server.port),
    dsn(target.server.port),
  ];
  return {
    ...facts,
    description: `Compare ${formatCount(facts.amount)} equal sysbench rows`,
    tandem: { name: 'Tandem', run: () => tandem.running('SIGTERM', () => timed(() => tandem.command('verify'))) },
    peers: [{ name: 'pt-table-sync', run: () => timed(() => run('pt-table-sync', '--no-version-check', ...compare)) }],
  };
};
