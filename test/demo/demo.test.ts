import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createConnection } from 'mysql2/promise';
import { beforeAll, expect, test } from 'vitest';
import { packagedBinary } from '../support/binary.ts';
import { scratchFolder, tool } from '../support/scratch.ts';
import { isRunning, Terminal } from '../support/terminal.ts';
import { until } from '../support/until.ts';

let binary: string;
beforeAll(async () => {
  binary = await packagedBinary();
});

const environment = () => ({ PATH: `${tool('')}:/usr/bin:/bin`, TMPDIR: scratchFolder('demo') });
const childrenOf = (pid: number) =>
  readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && parentOf(name) === pid)
    .map(Number);

function parentOf(pid: string): number | null {
  try {
    return Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]);
  } catch {
    return null;
  }
}

function startPiped(env = environment()) {
  const child = spawn(binary, ['demo'], { env, stdio: ['ignore', 'pipe', 'pipe'] });
  const exited = once(child, 'close').then(([status]) => status);
  const demo = {
    child,
    exited,
    output: '',
    files: () => readdirSync(env.TMPDIR).map((name) => join(env.TMPDIR, name)),
    prints: (pattern: RegExp) =>
      until(`${pattern}`, () => pattern.test(demo.output) || child.exitCode !== null).then(() =>
        expect(demo.output).toMatch(pattern),
      ),
    async [Symbol.asyncDispose]() {
      child.kill();
      await exited;
    },
  };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (demo.output += text));
  return demo;
}

const asker = (folder: string) => (server: string, sql: string) =>
  execFileSync(tool('mariadb'), [`--defaults-file=${folder}/${server}.cnf`, '-NBe', sql], { encoding: 'utf8' });

test('with no terminal it prints status lines while the shop is copied, and SIGTERM leaves nothing', async () => {
  await using demo = startPiped();
  await demo.prints(/(sellers streaming, lag .*, [1-9][\d,]* changes\/s, DLQ \d+\n[\s\S]*){2}/);
  const children = childrenOf(demo.child.pid);
  expect(children).toHaveLength(3);

  const [folder] = demo.files();
  const ask = asker(folder);
  ask('source', "INSERT INTO buyer_0.orders VALUES (9000000, 2, 5, 1, '홍길동', 'placed', NOW())");
  await until('the row', () => ask('target', 'SELECT memo FROM seller_2.orders WHERE id = 9000000') === '홍길동\n');

  for (const server of ['source', 'target']) {
    const [, port, password] = /port=(\d+)[\s\S]*password=(\w+)/.exec(readFileSync(`${folder}/${server}.cnf`, 'utf8'));
    const noPassword = createConnection({ host: '127.0.0.1', port: Number(port), user: 'root' });
    await expect(noPassword).rejects.toThrow(/Access denied/);
    expect(ask(server, 'SELECT @@bind_address')).toBe('127.0.0.1\n');
    expect(demo.output).not.toContain(password);
  }

  demo.child.kill('SIGTERM');
  expect(await demo.exited).toBe(0);
  expect({ files: demo.files(), running: children.filter(isRunning) }).toEqual({ files: [], running: [] });
});

test('a visitor replays the wrong rows, promotes a wave and drills an outage, and q leaves nothing', async () => {
  const env = environment();
  using terminal = new Terminal([binary, 'demo'], { env });
  await terminal.shows(/> sellers [\s\S]*q end demo/);
  const children = childrenOf(await terminal.pid());
  const folder = join(env.TMPDIR, readdirSync(env.TMPDIR)[0]);
  const ask = asker(folder);
  const past = (database: string) =>
    `SELECT id, memo, kind, method, amount FROM ${database}.orders LEFT JOIN ${database}.payments ON order_id = id WHERE id < 800`;
  const sourceRows = () => ask('source', `${past('buyer_0')} UNION ALL ${past('buyer_1')} ORDER BY id`);
  const targetRows = () => ask('target', `${past('settlement')} ORDER BY id`);

  terminal.press('3');
  for (const cause of [/rejected +5 /, /different +4 /, /missing +3 /]) await terminal.shows(cause);
  expect(targetRows()).not.toBe(sourceRows());
  await terminal.answer('r', /Replay \d+ entries\?/, 'y', 'Replay done');
  expect(targetRows()).toBe(sourceRows());

  await terminal.answer(
    'Escape',
    'The DLQ is empty',
    '4',
    /Wave 1 .* live[\s\S]*Wave 2 .* shadow +ready[\s\S]*Wave 3 .* verify/,
  );
  expect(terminal.screen()).toMatch(/forceSync +on +[1-9]\d* rows? asked for/);
  terminal.press('j', 'j');
  await terminal.answer('+', /move wave 2 of sellers to live\?[\s\S]* y +move to live/, 'y', /Wave 2 .* live/);
  expect(readdirSync(folder)).toContain('stopped-2');

  terminal.press('1');
  await terminal.answer('o', 'Drill an outage of sellers?', 't', /Drill +The target is cut off/);

  terminal.press('q');
  expect(await terminal.exitStatus()).toBe(0);
  expect(await terminal.restored()).toBe(true);
  expect({ files: readdirSync(env.TMPDIR), running: children.filter(isRunning) }).toEqual({ files: [], running: [] });
}, 180_000);

test.each([
  ['Ctrl-C', (terminal: Terminal) => terminal.press('C-c')],
  ['a lost terminal', (terminal: Terminal) => terminal.hangUp()],
])('%s leaves nothing', async (_, leave) => {
  const env = environment();
  using terminal = new Terminal([binary, 'demo'], { env });
  await terminal.shows('q end demo');
  const pid = await terminal.pid();
  const children = childrenOf(pid);
  expect(children.length).toBeGreaterThanOrEqual(3);

  leave(terminal);
  await until('the demo to end', () => !isRunning(pid));
  await until('its children to end', () => !children.some(isRunning));
  expect(readdirSync(env.TMPDIR)).toEqual([]);
});

test('a signal while it is starting leaves nothing', async () => {
  await using demo = startPiped();
  await demo.prints(/Starting/);
  demo.child.kill('SIGHUP');
  expect(await demo.exited).toBe(0);
  expect(demo.files()).toEqual([]);
});

test('a server that cannot start is named with its cause, and nothing is left', async () => {
  const programs = scratchFolder('bin');
  symlinkSync(tool('mariadb-install-db'), join(programs, 'mariadb-install-db'));
  writeFileSync(join(programs, 'mariadbd'), '#!/bin/sh\necho "[ERROR] Disk is full" >&2\nexit 1\n', { mode: 0o755 });
  await using demo = startPiped({ ...environment(), PATH: `${programs}:/usr/bin:/bin` });
  expect(await demo.exited).toBe(2);
  expect(demo.output).toMatch(/The demo's (source|target) stopped\. Its log says: \[ERROR\] Disk is full/);
  expect(demo.files()).toEqual([]);
});
