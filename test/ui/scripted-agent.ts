import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import { join } from 'node:path';
import type { AgentStatus, PipelineStatus } from '../../agent/control/api.ts';
import { scratchFolder } from '../support/scratch.ts';

export const pipeline = (name: string, facts: Partial<PipelineStatus> = {}): PipelineStatus => ({
  name,
  source: `cdc@db1:3306/${name}`,
  target: `cdc@db2:3306/${name}_copy`,
  state: 'streaming',
  problem: null,
  lag_ms: 3,
  changes_per_s: 1204,
  changes_total: 5_000_000,
  queued_bytes: 0,
  batch_cap: 500,
  position: '0-1-7',
  log_left_ms: null,
  snapshot: null,
  large_transaction: null,
  dlq: { open: 0, oldest_age_ms: null },
  tables: [{ name: 'orders', state: 'streaming', problem: null, drift: [] }],
  ...facts,
});

/** Serves the control API's stream with whatever status a test wants, including those that are hard to bring about. */
export class ScriptedAgent {
  readonly socket = join(scratchFolder('scripted'), 'api');
  /** Keeps connections open, and says nothing. */
  frozen = false;
  #status: AgentStatus;
  readonly #streams = new Set<ServerResponse>();
  readonly #ticker = setInterval(() => this.#send(), 250);
  readonly #server = createServer((request, response) => {
    if (!request.url.startsWith('/v1/stream')) return response.end(JSON.stringify(this.#status));
    this.#streams.add(response.on('close', () => this.#streams.delete(response)));
    this.#send();
  });

  static async start(pipelines: PipelineStatus[]) {
    const agent = new ScriptedAgent();
    agent.report(pipelines);
    await once(agent.#server.listen(agent.socket), 'listening');
    return agent;
  }

  report(pipelines: PipelineStatus[]) {
    const alerts = pipelines.flatMap(({ name, problem }) => (problem ? [{ pipeline: name, ...problem }] : []));
    this.#status = { version: '1.2.3', pid: 1, config: '/etc/tandem.yaml', uptime_ms: 200_000, alerts, pipelines };
    this.#send();
  }

  #send() {
    if (this.frozen) return;
    for (const stream of this.#streams) {
      stream.write(`data: ${JSON.stringify({ type: 'status', status: this.#status })}\n\n`);
    }
  }

  [Symbol.dispose]() {
    clearInterval(this.#ticker);
    this.#server.close().closeAllConnections();
  }
}
