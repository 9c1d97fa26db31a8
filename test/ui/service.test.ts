import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  chmodSync,
  chownSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { packagedBinary } from '../support/binary.ts';
import { Server } from '../support/server.ts';
import { Terminal } from '../support/terminal.ts';
import { until } from '../support/until.ts';

const UNIT_TEXT = readFileSync(new URL('../../deploy/tandem.service', import.meta.url), 'utf8');
const unit = Object.fromEntries([...UNIT_TEXT.matchAll(/^(\w+)=(.*)$/gm)].map(([, name, value]) => [name, value]));
const [PROGRAM, , , CONFIG] = unit.ExecStart.split(' ');
const [RUNTIME, STATE] = [`/run/${unit.RuntimeDirectory}`, `/var/lib/${unit.StateDirectory}`];

// Root runs each part as its own user, with scratch folders mounted over the unit's in a namespace that only that
// part sees. Without those rights, one user plays every part, and the config names the scratch folders.
const isRoot = process.getuid() === 0;
const isolates = isRoot && spawnSync('unshare', ['--mount', '--net', 'true']).status === 0;
const ME = { uid: process.getuid(), gid: process.getgid() };
const SERVICE = isRoot ? { uid: 987, gid: 987 } : ME;
const MEMBER = { uid: 4001, gid: 4001, groups: [SERVICE.gid] };
const OUTSIDER = { uid: 4002, gid: 4002 };

/** A machine as docs/service.md sets it up, and as systemd prepares it for the unit. */
function machine(binary: string) {
  const root = mkdtempSync(join(tmpdir(), 'tandem-service-'));
  const folder = (path: string, mode = '755', { uid, gid } = ME) => {
    mkdirSync(root + path, { recursive: true });
    chmodSync(root + path, mode);
    chownSync(root + path, uid, gid);
  };
  const write = (path: string, text: string) => writeFileSync(root + path, text, { mode: 0o644 });
  const mounts = ['/etc', '/run', '/var/lib', dirname(PROGRAM)];
  for (const path of ['', ...mounts, dirname(CONFIG)]) folder(path);
  folder(RUNTIME, unit.RuntimeDirectoryMode, SERVICE);
  folder(STATE, unit.StateDirectoryMode, SERVICE);
  copyFileSync(binary, root + PROGRAM);
  write('/etc/passwd', `${unit.User}:x:987:987::/nonexistent:/bin/false\nmina:x:4001:4001::/:/bin/sh\n`);
  write('/etc/group', `${unit.Group}:x:987:mina\n`);

  const seen = (path: string) => (isolates ? path : root + path);
  const as = ({ uid, gid, groups = [] }, namespaces: string[], command: string[]) => {
    const binds = `for path in ${mounts.join(' ')}; do mount -n --bind "$0$path" $path || exit; done; exec "$@"`;
    const user = [
      'setpriv',
      `--reuid=${uid}`,
      `--regid=${gid}`,
      groups.length > 0 ? `--groups=${groups}` : '--clear-groups',
      '--no-new-privs',
    ];
    return [
      ...(isolates ? ['unshare', ...namespaces, 'sh', '-c', binds, root] : []),
      ...(isRoot ? user : []),
      ...command,
    ];
  };
  return { root, write, seen, as, [Symbol.dispose]: () => rmSync(root, { recursive: true, force: true }) };
}

test("a member of the socket's group attaches with a bare `tandem` to the unit's agent, and nobody else does", async () => {
  using host = machine(await packagedBinary());
  const { root, seen } = host;
  await using server = await Server.start();
  const [source, target] = [await server.database(), await server.database()];
  await source.query('CREATE TABLE notes (id INT PRIMARY KEY)');
  const control = isolates ? `group: ${unit.Group}` : `group: ${SERVICE.gid}, socket: ${root}${RUNTIME}/tandem.sock`;
  const pipeline = `{ source: "\${SECRET_URL}", target: "${target.url}" }`;
  host.write(CONFIG, `state_dir: ${seen(STATE)}\ncontrol: { ${control} }\npipelines: { notes: ${pipeline} }\n`);

  const asService = (line: string) => {
    const words = line.split(' ').map((word) => (word.startsWith('/') ? seen(word) : word));
    const start = ['sh', '-c', `umask ${unit.UMask}; cd "$0" && exec "$@"`, seen(unit.WorkingDirectory), ...words];
    const [program, ...rest] = host.as(SERVICE, ['--mount'], start);
    return spawn(program, rest, { env: { PATH: '/usr/bin:/bin', SECRET_URL: source.url }, stdio: 'ignore' });
  };
  if (isRoot) {
    const [program, ...rest] = host.as(ME, ['--mount', '--net'], [seen(PROGRAM), 'verify', '-c', seen(CONFIG)]);
    const { status, stderr } = spawnSync(program, rest, { env: { PATH: '/usr/bin:/bin', SECRET_URL: source.url } });
    expect([status, `${stderr}`]).toEqual([2, expect.stringContaining('not to root')]);
  }
  const agent = asService(unit.ExecStart);
  const ended = once(agent, 'exit');
  using _ = { [Symbol.dispose]: () => agent.kill('SIGKILL') };
  const socket = `${root}${RUNTIME}/tandem.sock`;
  await until('the socket', () => existsSync(socket));
  const { mode, uid, gid } = statSync(socket);
  expect({ mode: mode & 0o777, uid, gid }).toEqual({ mode: 0o660, ...SERVICE });

  // Neither can meet another agent of this machine: by its own network namespace, or else by the folder's config.
  const options = {
    cwd: isolates ? '/' : root + dirname(CONFIG),
    env: { PATH: `${seen(dirname(PROGRAM))}:/usr/bin:/bin` },
  };
  const logIn = (user) => new Terminal(host.as(user, ['--mount', '--net'], ['tandem']), options);
  using member = logIn(MEMBER);
  await member.shows(/> notes +streaming/);
  await member.answer('p', 'Pause notes?', 'y', `${isolates ? 'mina' : ''} on notes: Paused.`);
  expect((await once(asService(unit.ExecReload), 'exit'))[0]).toBe(0);

  // The socket's owner becomes an outsider by giving up its own permissions.
  if (!isRoot) chmodSync(socket, 0o060);
  using outsider = logIn(OUTSIDER);
  expect(await outsider.exitStatus()).toBe(2);
  await outsider.shows(/Permission denied[\s\S]*join the group/);

  agent.kill('SIGTERM');
  expect((await ended)[0]).toBe(0);
}, 240_000);
