// biome-ignore-all lint/suspicious/noTemplateCurlyInString: config files have variables of their own.
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { freePort, Server } from '../support/server.ts';

const PASSWORD = 'p@ss#w$rd/:%41 ${x}';
let server: Server;

beforeAll(async () => {
  server = await Server.start();
  await server.admin.query("CREATE USER cdc@'127.0.0.1' IDENTIFIED BY ?; GRANT ALL ON *.* TO cdc@'127.0.0.1'", [
    PASSWORD,
  ]);
});
afterAll(() => server.stop());

async function pair() {
  const [source, target] = [await server.database(), await server.database()];
  await source.query("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a')");
  return { source, target };
}

const asCdc = (db, password: string) => db.url.replace('root@', () => `cdc:${password}@`);

describe('a start that cannot work gives one message with the fix', () => {
  async function refused(config, cause: RegExp, fix: RegExp, env = {}) {
    await using agent = await Agent.prepare(config, { env });
    const { code, stdout, stderr } = await agent.cli('run', '--log-format', 'text');
    expect({ code, stdout }).toEqual({ code: 2, stdout: '' });
    expect(
      stderr.split('\n').filter((line) => cause.test(line) && !line.includes('Next:')),
      stderr,
    ).toHaveLength(1);
    expect(stderr.match(/Next:.*/g), stderr).toEqual([expect.stringMatching(fix)]);
    if (stderr.includes('Tandem is running')) expect(stderr).toContain('so Tandem exits');
    expect(stderr).not.toMatch(/\bat .*:\d+:\d+|hunter2/);
    expect(existsSync(join(agent.folder, 'tandem-state/tandem.sock'))).toBe(false);
  }

  test('a wrong password', async () => {
    const { source, target } = await pair();
    await refused({ source: asCdc(source, '${P}'), target: target.url }, /Access denied/, /password/, { P: 'hunter2' });
  });

  test('an unreachable host', async () => {
    const { source } = await pair();
    const target = `mysql://cdc:hunter2@127.0.0.1:${await freePort()}/copy`;
    await refused({ source: source.url, target }, /Cannot reach/, /host and port/);
  });

  test('and check does not say that it keeps trying', async () => {
    const { source } = await pair();
    await using agent = await Agent.prepare({ source: source.url, target: `kafka://127.0.0.1:${await freePort()}/t` });
    const { findings } = (await agent.json('check')).pipelines[0];
    expect(findings).toMatchObject([{ code: 'unreachable', next: expect.stringMatching(/reached from here\.$/) }]);
  });

  test('a disabled binlog', async () => {
    await using plain = await Server.start(['--skip-log-bin']);
    const [source, target] = [await plain.database(), await server.database()];
    await refused({ source: source.url, target: target.url }, /bin(ary )?log/i, /log[-_]bin/);
  });

  test('a filled target', async () => {
    const { source, target } = await pair();
    await target.query("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (9, 'theirs')");
    await refused({ source: source.url, target: target.url }, /already/, /stage/);
    expect(await target.rows('SELECT * FROM t')).toEqual([[9, 'theirs']]);
  });

  test('a misspelt key', async () => {
    const { source, target } = await pair();
    await refused(
      { source: source.url, traget: target.url },
      /tandem.yaml:4: .*Did you mean target\?/,
      /Correct that line/,
    );
  });
});

test('a config with a BOM and CRLF, and a password full of symbols, just works; clients need no secret', async () => {
  const { source, target } = await pair();
  const lines = [
    '\ufeffpipelines:',
    '  main:',
    `    source: ${asCdc(source, '${P}')}`,
    `    target: ${asCdc(target, '${P}')}`,
  ];
  const env = { P: PASSWORD };
  await using agent = await Agent.start(lines.join('\r\n'), { env, args: ['--log-level', 'debug'] });
  Reflect.deleteProperty(env, 'P');
  expect(await agent.cli('wait')).toEqual({ code: 0, stdout: 'main: Caught up.\n', stderr: '' });
  expect(await differences(source, target)).toEqual([]);
  const status = await agent.cli('--json', 'status');
  await agent.stop();
  expect(status.stdout + agent.output).not.toMatch(/p@ss|p%40ss/);
  for (const line of agent.output.trim().split('\n')) expect(JSON.parse(line)).toHaveProperty('msg');
});

test('check prints statements that mend what it finds', async () => {
  const { source, target } = await pair();
  await using agent = await Agent.prepare({ source: source.url, target: target.url });
  await server.admin.query('SET GLOBAL binlog_row_metadata = MINIMAL');
  const [text, answer] = [await agent.cli('check'), await agent.json('check')];
  const { sql } = answer.pipelines[0].findings.find(({ level }) => level === 'error');
  await server.admin.query(sql);
  expect([text.code, answer.ok]).toEqual([1, false]);
  expect(text.stdout).toContain(sql);
  expect(await agent.cli('check')).toMatchObject({ code: 0, stdout: expect.stringMatching(/^main: ready, 1 table/) });
  expect(await agent.cli('check', 'mian')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean main?'),
  });
  expect(existsSync(join(agent.folder, 'tandem-state'))).toBe(false);
});

describe('init', () => {
  async function emptyFolder(env = {}) {
    const agent = await Agent.prepare('', { env });
    rmSync(agent.configFile);
    return agent;
  }

  test('writes a file that runs, keeps the password out of it, and never overwrites', async () => {
    const { source, target } = await pair();
    await using agent = await emptyFolder({ SOURCE_PASSWORD: PASSWORD });
    const args = ['init', '--source', asCdc(source, encodeURIComponent(PASSWORD)), '--target', target.url];
    const { code, stdout } = await agent.cli(...args);
    const written = readFileSync(agent.configFile, 'utf8');
    expect(code).toBe(0);
    expect(stdout).toContain('export SOURCE_PASSWORD=');
    expect(written).toContain('cdc:${SOURCE_PASSWORD}@');
    expect(stdout + written).not.toMatch(/p@ss|p%40ss|stage/);
    expect(await agent.cli(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining('never overwrites') });
    await agent.launch();
    await agent.wait();
    expect(await differences(source, target)).toEqual([]);
  });

  test('merges every --source, each with a password of its own', async () => {
    const { source, target } = await pair();
    const { source: second } = await pair();
    await second.query('UPDATE t SET id = 2');
    await using agent = await emptyFolder({ SOURCE_1_PASSWORD: PASSWORD, SOURCE_2_PASSWORD: PASSWORD });
    const sources = [source, second].flatMap((db) => ['--source', asCdc(db, encodeURIComponent(PASSWORD))]);
    const { variables } = await agent.json('init', ...sources, '--target', target.url);
    expect(variables).toEqual(['SOURCE_1_PASSWORD', 'SOURCE_2_PASSWORD']);
    await agent.launch();
    await agent.wait();
    expect(await target.rows('SELECT id FROM t ORDER BY id')).toEqual([[1], [2]]);
  });

  test('states stage verify for a filled target', async () => {
    const { source, target } = await pair();
    await target.query("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (9, 'theirs')");
    await using agent = await emptyFolder();
    expect(await agent.json('init', '--source', source.url, '--target', target.url)).toMatchObject({ stage: 'verify' });
    expect(readFileSync(agent.configFile, 'utf8')).toMatch(/^ {4}stage: verify$/m);
    expect((await agent.cli('check')).code).toBe(0);
  });

  test('writes nothing when it cannot look at a server', async () => {
    const { source, target } = await pair();
    await using agent = await emptyFolder();
    const { code, stderr } = await agent.cli('init', '--source', source.url, '--target', asCdc(target, 'hunter2'));
    expect([code, existsSync(agent.configFile)]).toEqual([2, false]);
    expect(stderr).toMatch(/Access denied/);
    expect(stderr).not.toContain('hunter2');
  });
});

test.each([
  [['--version'], 0, manifest.version],
  [['--help'], 0, 'resync'],
  [['stauts'], 2, 'Did you mean status?'],
  [['status', '--chek'], 2, 'Did you mean --check?'],
  [['pause'], 2, "missing required argument 'pipeline'"],
  [['dlq'], 2, 'list'],
  [['wait', '--timeout', '5'], 2, 'needs a unit'],
  [['resync', 'main', '--table', 'a', '--table', 'b'], 2, 'once'],
  [['init', '--source', 'a', '--target', 'b', '--target', 'c'], 2, "'--target <url>' is repeated"],
  [['dlq', 'list', '--state', 'open', '--state=repaired'], 2, "'--state <state>' is repeated"],
  [['wait', '--timeout', '1s', '--timeout', '2s'], 2, "'--timeout <duration>' is repeated"],
  [['run', '--source=mysql://u:hunter2@h/d'], 2, 'mysql://u:…@h/d'],
  [['run', '-c', 'absent.yaml'], 2, 'absent.yaml does not exist'],
  [['status'], 2, 'No agent is running'],
  [['status', '--json'], 2, '{"error":{"code":"no_agent"'],
  [['wait', '--timeout', '200ms'], 2, 'No agent is running'],
  [[], 2, 'needs a terminal'],
])('tandem %j exits %i', async (args, expectedCode, expectedText) => {
  await using agent = await Agent.prepare({});
  const { code, stdout, stderr } = await agent.cli(...args);
  expect(stdout + stderr).toContain(expectedText);
  expect(code).toBe(expectedCode);
});
