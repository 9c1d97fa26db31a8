import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chmodSync,
  chownSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ControlClient } from '../../agent/control/client.ts';
import manifest from '../../package.json' with { type: 'json' };
import { bundle } from '../../scripts/bundle.ts';
import { packagedBinary } from '../support/binary.ts';
import { scratchFolder } from '../support/scratch.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';

const run = promisify(execFile);
const CHECKOUT = join(import.meta.dirname, '../..');
/** Only root can become a user who has no account, and so no home folder. */
const USER = process.getuid() === 0 ? { uid: 54_321, gid: 54_321 } : {};

let server: Server;
/** Outside the run's scratch folder, which other users cannot enter. */
let open: string;
beforeAll(async () => {
  server = await Server.start();
  open = mkdtempSync(join(tmpdir(), 'tandem-open-'));
  chmodSync(open, 0o755);
  copyFileSync(await packagedBinary(), join(open, 'tandem'));
});
afterAll(async () => {
  rmSync(open, { recursive: true, force: true });
  await server.stop();
});

function ownFolder(): string {
  const folder = mkdtempSync(join(open, 'own-'));
  if (USER.uid) chownSync(folder, USER.uid, USER.gid);
  return folder;
}

/** Runs `program run` until a row has been copied, kills it, and gives the row. */
async function copyOneRow(program: string, options: object) {
  const [source, target] = [await server.database(), await server.database()];
  await source.query("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, '한 줄')");
  const cwd = ownFolder();
  const config = `pipelines:\n  main:\n    source: ${source.url}\n    target: ${target.url}\n`;
  writeFileSync(join(cwd, 'tandem.yaml'), config, { mode: 0o644 });
  const agent = spawn(program, ['run'], { cwd, stdio: ['ignore', 'ignore', 'pipe'], ...options });
  const exited = once(agent, 'close');
  let log = '';
  agent.stderr.on('data', (text) => (log += text));
  try {
    const client = new ControlClient(join(cwd, 'tandem-state/tandem.sock'));
    const status = await until('the agent', () => agent.exitCode !== null || client.status());
    // A launcher that stayed in between would keep signals from the agent.
    expect(status, log).toMatchObject({ pid: agent.pid });
    await client.wait('main', AbortSignal.timeout(60_000));
    return await target.rows('SELECT * FROM t');
  } finally {
    agent.kill('SIGKILL');
    await exited;
  }
}

test('the binary knows its version', async () => {
  expect((await run(join(open, 'tandem'), ['--version'], { env: {} })).stdout).toBe(`${manifest.version}\n`);
});

test.each([
  ['an empty environment', {}],
  ['no usable home or temporary folder', { HOME: '/dev/null', TMPDIR: '/dev/null' }],
])('the binary runs as a service user with %s', async (_, env) => {
  expect(await copyOneRow(join(open, 'tandem'), { ...USER, env })).toEqual([[1, '한 줄']]);
});

test('the binary leaves no library on disk, even when killed', async () => {
  const env = { HOME: ownFolder(), TMPDIR: ownFolder() };
  await copyOneRow(join(open, 'tandem'), { ...USER, env });
  expect([...readdirSync(env.HOME), ...readdirSync(env.TMPDIR)]).toEqual([]);
});

test("the npm package's launcher runs on the Node and the dependencies that are installed with it", async () => {
  // As `npm install -g` lays it out, with the checkout's packages in place of a download.
  const prefix = scratchFolder('prefix');
  const home = join(prefix, 'lib/node_modules/tandem');
  for (const folder of [join(home, 'bin'), join(prefix, 'bin')]) mkdirSync(folder, { recursive: true });
  await bundle(join(home, 'dist/npm'), { sqlite: 'installed' });
  copyFileSync(join(CHECKOUT, manifest.bin.tandem), join(home, manifest.bin.tandem));
  mkdirSync(join(home, 'node_modules/.bin'), { recursive: true });
  for (const name of [...Object.keys(manifest.dependencies), '.bin/node'])
    symlinkSync(join(CHECKOUT, 'node_modules', name), join(home, 'node_modules', name));
  symlinkSync(`../lib/node_modules/tandem/${manifest.bin.tandem}`, join(prefix, 'bin/tandem'));
  expect(await copyOneRow(join(prefix, 'bin/tandem'), { env: { PATH: '/usr/bin:/bin' } })).toEqual([[1, '한 줄']]);
});
