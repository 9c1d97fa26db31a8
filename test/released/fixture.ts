import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { gunzipSync } from 'node:zlib';
import type { PipelineStatus } from '../../agent/control/api.ts';
import { Agent } from '../support/agent.ts';
import type { Database } from '../support/database.ts';
import { type Flavor, Server } from '../support/server.ts';
import { until } from '../support/until.ts';

/** The source keeps its id, and purges no log however old. */
export const SOURCE_ARGS = ['--server-id=7001', '--binlog-expire-logs-seconds=0'];

/** One folder of `data`, brought back on real servers. */
export class Fixture {
  source: Server;
  target: Server;
  readonly #folder: string;

  private constructor(name: string) {
    this.#folder = join(import.meta.dirname, 'data', name);
  }

  /** The source comes back as after a restart: with its rows, its own log files and its identity. */
  static async start(name: string, flavor: Flavor): Promise<Fixture> {
    const fixture = new Fixture(name);
    const [source, target] = await Promise.all([Server.start(SOURCE_ARGS, flavor), Server.start([], flavor)]);
    Object.assign(fixture, { source, target });
    await source.admin.query('SET sql_log_bin = 0');
    for (const file of readdirSync(join(fixture.#folder, 'source'))) {
      const database = basename(file, '.sql.gz');
      await load(source.admin, database, fixture.text(`source/${database}.sql`));
    }
    await source.kill('SIGTERM');
    const data = join(source.folder, 'data');
    for (const file of readdirSync(data)) if (file.startsWith('binlog.')) rmSync(join(data, file));
    fixture.unpack('log', data);
    await source.launch();
    return fixture;
  }

  text(path: string): string {
    return gunzipSync(readFileSync(join(this.#folder, `${path}.gz`))).toString();
  }

  json(path: string) {
    return JSON.parse(this.text(path));
  }

  unpack(folder: string, destination: string) {
    const from = join(this.#folder, folder);
    for (const entry of readdirSync(from, { recursive: true, withFileTypes: true }).filter((one) => one.isFile())) {
      const stored = join(entry.parentPath, entry.name);
      const path = join(destination, relative(from, stored).slice(0, -'.gz'.length));
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, gunzipSync(readFileSync(stored)), { mode: 0o600 });
    }
  }

  /** Makes a target database anew, from its own dump or from another. */
  async restoreTarget(database: string, dump = database): Promise<Database> {
    await load(this.target.admin, database, this.text(`target/${dump}.sql`));
    return this.target.session(database);
  }

  /** Today's build in a released agent's folder, not yet launched. */
  async agent(name: string, { hasState = true, env = {} } = {}): Promise<Agent> {
    const ports = { SOURCE_PORT: `${this.source.port}`, TARGET_PORT: `${this.target.port}` };
    const agent = await Agent.prepare('', { env: { ...ports, ...env } });
    this.unpack(`agents/${name}`, agent.folder);
    const state = join(agent.folder, 'state');
    if (hasState && existsSync(state)) renameSync(state, join(agent.folder, 'tandem-state'));
    return agent;
  }

  stop() {
    return Promise.all([this.source.stop(), this.target.stop()]);
  }
}

const load = (session: Database, database: string, dump: string) =>
  session.query(`DROP DATABASE IF EXISTS ${database}; CREATE DATABASE ${database}; USE ${database};
    SET foreign_key_checks = 0; ${dump}`);

/** Waits for a pipeline's status that passes the test, and gives it. */
export function statusWhen(agent: Agent, what: string, test: (status: PipelineStatus) => unknown, pipeline?: string) {
  let last: PipelineStatus;
  return until(what, async () => {
    last = await agent.status(pipeline);
    return test(last) ? last : null;
  }).catch((error) => {
    throw new Error(`${error.message}\n${JSON.stringify(last)}\n${agent.output}`);
  });
}
