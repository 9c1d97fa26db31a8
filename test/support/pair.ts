import { afterAll, beforeAll, expect } from 'vitest';
import { Agent } from './agent.ts';
import { differences } from './compare.ts';
import type { Database } from './database.ts';
import { Server } from './server.ts';
import { until } from './until.ts';

const STRICT = 'STRICT_ALL_TABLES,NO_ZERO_DATE,NO_ZERO_IN_DATE,ERROR_FOR_DIVISION_BY_ZERO,ONLY_FULL_GROUP_BY';

/** With the two servers', this makes three different time zones. */
export const AGENT_ENV = { TZ: 'America/St_Johns' };

/** A source and a target database, and the agent between them. Repair is off, so it can hide no fault. */
export class Link {
  source: Database;
  target: Database;
  agent: Agent;
  env = {};

  constructor(source: Database, target: Database) {
    this.source = source;
    this.target = target;
  }

  config(settings = {}) {
    return { source: this.source.url, target: this.target.url, repair: { auto: false }, ...settings };
  }

  async launch(settings = {}) {
    this.agent = await Agent.start(this.config(settings), { env: { ...AGENT_ENV, ...this.env } });
  }

  /** Launches, and waits until it has caught up. */
  async start(settings = {}) {
    await this.launch(settings);
    await this.agent.wait();
  }

  /** Runs `work` with the agent stopped. */
  async whileStopped(work: () => Promise<unknown>) {
    await this.agent.stop();
    await work();
    await this.agent.launch();
  }

  async expectEqual(options = {}) {
    await this.agent.wait();
    // An entry says why a row differs, so it is the better failure to see.
    expect(await this.agent.dlq()).toEqual([]);
    expect(await differences(this.source, this.target, options), this.agent.output).toEqual([]);
  }

  /** Waits for a status that passes the test, and gives it. */
  async until(what: string, test: (status) => unknown, timeoutMs?: number) {
    let last: unknown;
    const probe = async () => {
      last = await this.agent.status();
      return test(last) && last;
    };
    return until(what, probe, timeoutMs).catch((error) => {
      throw new Error(`${error.message}\n${JSON.stringify(last)}\n${this.agent.output}`);
    });
  }

  /** Waits until the pipeline stops, and gives the reason. */
  async stopped() {
    return (await this.until('the pipeline to stop', ({ state }) => state === 'stopped')).problem;
  }

  async [Symbol.asyncDispose]() {
    await this.agent?.[Symbol.asyncDispose]();
    this.source.close();
    this.target.close();
  }
}

/** Starts two servers for a test file. `link` makes a fresh database on each, and runs the SQL on the source. */
export function useServers(sourceArgs: string[] = [], targetArgs: string[] = []) {
  const servers = {
    source: undefined as Server,
    target: undefined as Server,
    async link(sql = '', sourceServer = servers.source, targetServer = servers.target) {
      const link = new Link(await sourceServer.database(), await targetServer.database());
      if (sql) await link.source.query(sql);
      return link;
    },
  };
  beforeAll(async () => {
    [servers.source, servers.target] = await Promise.all([
      Server.start(['--default-time-zone=+09:00', '--max-connections=500', ...sourceArgs]),
      Server.start(['--default-time-zone=-07:00', '--max-connections=500', `--sql-mode=${STRICT}`, ...targetArgs]),
    ]);
  });
  afterAll(() => Promise.all([servers.source?.stop(), servers.target?.stop()]));
  return servers;
}

/** A derived table of the numbers 1 to `count`, in column n, that both servers understand. */
export function numbers(count: number): string {
  const digits = `(SELECT 0 d ${[1, 2, 3, 4, 5, 6, 7, 8, 9].map((d) => `UNION ALL SELECT ${d}`).join(' ')})`;
  const places = Array.from({ length: String(count - 1).length }, (_, place) => place);
  const sum = places.map((place) => `p${place}.d * ${10 ** place}`).join(' + ');
  return `(SELECT 1 + ${sum} AS n FROM ${places.map((place) => `${digits} p${place}`)} WHERE ${sum} < ${count}) numbers`;
}
