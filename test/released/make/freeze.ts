import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { gzipSync } from 'node:zlib';
import Sqlite from 'better-sqlite3';
import { escapeId } from 'mysql2';
import { Agent } from '../../support/agent.ts';
import type { Database } from '../../support/database.ts';
import { Server } from '../../support/server.ts';
import { SOURCE_ARGS } from '../fixture.ts';

/** Servers and agents live in the past, so that every test meets old data, whatever its machine's clock says. */
const PAST = {
  LD_PRELOAD: process.env.LIBFAKETIME,
  FAKETIME: '-900d',
  FAKETIME_DONT_FAKE_MONOTONIC: '1',
  FAKETIME_FORCE_MONOTONIC_FIX: '0',
};

/** Runs the released binary against real servers, and stores what it leaves behind. Every file is stored gzipped. */
export class Freezer {
  readonly folder: string;
  source: Server;
  target: Server;

  static async start(name: string): Promise<Freezer> {
    const freezer = new Freezer(name);
    Object.assign(process.env, PAST);
    [freezer.source, freezer.target] = await Promise.all([Server.start(SOURCE_ARGS), Server.start()]);
    for (const variable of Object.keys(PAST)) delete process.env[variable];
    return freezer;
  }

  private constructor(name: string) {
    this.folder = join(import.meta.dirname, '../data', name);
    if (existsSync(this.folder)) throw new Error(`${name} exists, and a fixture is never made again.`);
  }

  /** `source` and `target` stand for the two servers' addresses in the config. */
  agent(config: string, env = {}): Promise<Agent> {
    const text = config.replace(/@(source|target)\//g, (_, side) => `@127.0.0.1:\${${side.toUpperCase()}_PORT}/`);
    const ports = { SOURCE_PORT: `${this.source.port}`, TARGET_PORT: `${this.target.port}` };
    return Agent.prepare(text, { env: { ...PAST, SUDO_USER: 'operator', ...ports, ...env } });
  }

  write(path: string, content: string | Buffer) {
    const file = join(this.folder, `${path}.gz`);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, gzipSync(content, { level: 9 }));
  }

  /** The agent's whole folder, with its config and its state. */
  keepAgent(name: string, agent: Agent) {
    for (const entry of readdirSync(agent.folder, { recursive: true, withFileTypes: true })) {
      const path = join(entry.parentPath, entry.name);
      // Git ignores the default state folder's name.
      const stored = relative(agent.folder, path).replace('tandem-state', 'state');
      if (entry.isFile()) this.write(`agents/${name}/${stored}`, readFileSync(path));
    }
  }

  async keepTarget(db: Database, name = db.name) {
    this.write(`target/${name}.sql`, await dump(db));
  }

  /** Ends the source, so that its log is closed and agrees with the dumps. */
  async keepSource(...databases: Database[]) {
    for (const db of databases) this.write(`source/${db.name}.sql`, await dump(db));
    await this.source.kill('SIGTERM');
    const data = join(this.source.folder, 'data');
    for (const file of readdirSync(data).filter((name) => /^binlog\.|^auto\.cnf$/.test(name)))
      this.write(`log/${file}`, readFileSync(join(data, file)));
  }

  async [Symbol.asyncDispose]() {
    await Promise.all([this.source.stop(), this.target.stop()]);
  }
}

/** Runs a command that must work. */
export async function order(agent: Agent, ...words: string[]): Promise<string> {
  const { code, stdout, stderr } = await agent.cli(...words);
  if (code !== 0) throw new Error(`tandem ${words.join(' ')} exited with ${code}:\n${stdout}${stderr}${agent.output}`);
  return stdout;
}

/** Looks into a state, to see that it has what the fixture is for. */
export function stateValue(agent: Agent, sql: string) {
  const database = new Sqlite(join(agent.folder, 'tandem-state/state.db'), { readonly: true });
  try {
    return database.prepare(sql).pluck().get();
  } finally {
    database.close();
  }
}

/** Makes a change that no log shows. */
export const unlogged = (db: Database, sql: string) => db.query(`SET sql_log_bin = 0; ${sql}; SET sql_log_bin = 1`);

function literal(bytes: Buffer | null): string {
  if (bytes === null) return 'NULL';
  const text = bytes.toString('latin1');
  return /^[ -&(-[\]-~]*$/.test(text) ? `'${text}'` : `X'${bytes.toString('hex')}'`;
}

async function dump(db: Database): Promise<string> {
  const lines = ["SET time_zone = '+00:00'"];
  await db.query(lines[0]);
  const objects = await db.rows('SHOW FULL TABLES');
  for (const [table] of objects.filter(([, type]) => type === 'BASE TABLE')) {
    lines.push((await db.rows('SHOW CREATE TABLE ??', [table]))[0][1]);
    const columns = (await db.rows('SHOW COLUMNS FROM ??', [table])).map(([name]) => escapeId(name));
    const rows = await db.rows(`SELECT ${columns.map((name) => `CAST(${name} AS BINARY)`)} FROM ??`, [table]);
    const values = rows.map((row) => `\n(${row.map(literal)})`);
    if (rows.length > 0) lines.push(`INSERT INTO ${escapeId(table)} VALUES ${values}`);
  }
  for (const [view] of objects.filter(([, type]) => type === 'VIEW'))
    lines.push((await db.rows('SHOW CREATE VIEW ??', [view]))[0][1]);
  return lines.map((line) => `${line};\n`).join('');
}
