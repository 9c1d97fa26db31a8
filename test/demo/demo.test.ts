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

test('with no terminal it prints status lines while the shop is copied, and SIGTERM leaves nothing', async () => {
  await using demo = startPiped();
  await demo.prints(/(shop streaming, lag .*, [1-9][\d,]* changes\/s, DLQ 0\n[\s\S]*){2}/);
  const children = childrenOf(demo.child.pid);
  expect(children).toHaveLength(3);

  const [folder] = demo.files();
  const ask = (server: string, sql: string) =>
    execFileSync(tool('mariadb'), [`--defaults-file=${folder}/${server}.cnf`, '-NBe', sql], { encoding: 'utf8' });
  ask('source', "INSERT INTO customers (id, name, email, city) VALUES (9000000, '홍길동', 'hong@example.com', '서울')");
  await until('the row', () => ask('target', 'SELECT name FROM customers WHERE id = 9000000') === '홍길동\n');
  await until('new orders', () => ask('target', "SELECT COUNT(*) > 0 FROM orders WHERE status = 'shipped'") === '1\n');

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

test.each([
  ['q', (terminal: Terminal) => terminal.press('q')],
  ['Ctrl-C', (terminal: Terminal) => terminal.press('C-c')],
  ['a lost terminal', (terminal: Terminal) => terminal.hangUp()],
])('on a terminal it opens the console, and %s leaves nothing', async (how, leave) => {
  const env = environment();
  using terminal = new Terminal([binary, 'demo'], { env });
  await terminal.shows(/> shop +streaming[\s\S]*q end the demo/);
  const pid = await terminal.pid();
  const children = childrenOf(pid);
  expect(children).toHaveLength(3);

  leave(terminal);
  await until('the demo to end', () => !isRunning(pid));
  await until('its children to end', () => !children.some(isRunning));
  expect(readdirSync(env.TMPDIR)).toEqual([]);
  if (how === 'a lost terminal') return;
  expect(await terminal.exitStatus()).toBe(0);
  expect(await terminal.restored()).toBe(true);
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
