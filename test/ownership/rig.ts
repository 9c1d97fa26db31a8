import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { Agent, type AgentConfig } from '../support/agent.ts';
import type { Database } from '../support/database.ts';
import { until } from '../support/until.ts';

export const table = (name: string) => `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT)`;

export const pipeline = (source: Database, target: Database, settings = {}) => ({
  source: source.url,
  target: target.url,
  repair: { auto: false },
  verify: { enabled: false },
  ...settings,
});

/** The same database under another spelling of its host. */
export const respelt = (database: Database) => database.url.replace('127.0.0.1', 'localhost');

export async function started(pipelines: Record<string, unknown>): Promise<Agent> {
  const agent = await Agent.start({ pipelines });
  await agent.wait();
  return agent;
}

export async function reload(agent: Agent, pipelines: Record<string, unknown>) {
  agent.rewrite({ pipelines });
  await agent.client.reload();
}

export const errorsOfCheck = async (agent: Agent): Promise<string[]> =>
  (await agent.json('check')).pipelines
    .flatMap(({ findings }) => findings)
    .filter(({ level }) => level === 'error')
    .map(({ code }) => code);

/** Expects `check` and `run` to refuse the config. Gives the agent, which is not running, and what `run` said. */
export async function refused(config: AgentConfig, code: string) {
  const agent = await Agent.prepare(config);
  expect(await errorsOfCheck(agent)).toEqual([code]);
  const run = await agent.cli('run');
  expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining(code) });
  return Object.assign(agent, { refusal: run.stderr });
}

export const stopOf = (agent: Agent, name?: string) =>
  until('a stop', async () => {
    const { state, problem } = await agent.status(name);
    return state === 'stopped' && problem;
  });

export const heldIn = async (agent: Agent, name?: string): Promise<string[]> =>
  (await agent.status(name)).tables.flatMap(({ name, problem }) => (problem ? `${name} ${problem.code}` : []));

export const stateFolder = (agent: Agent) => join(agent.folder, 'tandem-state');

/** Copies the state folder of a stopped agent. Gives a function that puts the copy back. */
export function backUp(agent: Agent): () => void {
  const copy = join(agent.folder, 'backup');
  cpSync(stateFolder(agent), copy, { recursive: true });
  return () => {
    rmSync(stateFolder(agent), { recursive: true });
    cpSync(copy, stateFolder(agent), { recursive: true });
  };
}
