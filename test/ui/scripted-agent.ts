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
  tables: [{ name: 'orders', state: 'streaming', stage: 'live', wave: 1, problem: null, drift: [] }],
  shards: [
    {
      index: 0,
      target: `cdc@db2:3306/${name}_copy`,
      state: 'streaming',
      problem: null,
      lag_ms: 3,
      changes_per_s: 1204,
    },
  ],
  lag_by_stage: { capture: { p50_ms: 1, p99_ms: 4 }, queue: { p50_ms: 0, p99_ms: 2 }, apply: { p50_ms: 2, p99_ms: 9 } },
  breakers: [{ side: 'target', database: 'db2', state: 'closed', errors: 0, last_error: null, next_probe_ms: null }],
  checks: {
    enabled: true,
    delay_ms: 120_000,
    behind_ms: 0,
    matched: 4000,
    mismatched: 0,
    inconclusive: 0,
    unverified: 0,
    suggested_delay_ms: null,
  },
  sweep: { running: null, last: null },
  repair: { on: true, in_file: true, braked: [], repaired: 0 },
  force_sync: { on: true, in_file: true, calls: 0, already_delivered: 0 },
  stage: 'live',
  stage_in_file: 'live',
  drills: [],
  notices: [],
  ...facts,
});

/** Serves the control API's stream with whatever status a test wants, including those that are hard to bring about. */
export class ScriptedAgent {
  readonly socket = join(scratchFolder('scripted'), 'api');
  /** Keeps connections open, and says nothing. */
  frozen = false;
  /** The path of every change that was asked for. */
  readonly posts: string[] = [];
  /** What these paths answer, in place of the usual. */
  readonly answers: Record<string, unknown> = {};
  #status: AgentStatus;
  readonly #streams = new Set<ServerResponse>();
  readonly #ticker = setInterval(() => this.#send(), 250);
  readonly #server = createServer((request, response) => {
    if (request.method === 'POST') this.posts.push(request.url);
    if (!request.url.startsWith('/v1/stream')) return response.end(JSON.stringify(this.#answer(request.url)));
    this.#streams.add(response.on('close', () => this.#streams.delete(response)));
    this.#send();
  });

  static async start(pipelines: PipelineStatus[], rest: Partial<AgentStatus> = {}) {
    const agent = new ScriptedAgent();
    agent.report(pipelines, rest);
    await once(agent.#server.listen(agent.socket), 'listening');
    return agent;
  }

  /** `rest` is for `shipping` and `parity`; its alerts follow those of the pipelines. */
  report(pipelines: PipelineStatus[], rest: Partial<AgentStatus> = {}) {
    const alerts = pipelines.flatMap(({ name, problem }) => (problem ? [{ pipeline: name, ...problem }] : []));
    const about = { version: '1.2.3', pid: 1, config: '/etc/tandem.yaml', uptime_ms: 200_000 };
    this.#status = { ...about, ...rest, alerts: [...alerts, ...(rest.alerts ?? [])], pipelines };
    this.#send();
  }

  #answer(path: string) {
    const [route] = path.split('?');
    if (route in this.answers) return this.answers[route];
    const wave = Array.from({ length: 900 }, (_, at) =>
      at > 400 && at < 500 ? null : 50 + Math.round(40 * Math.sin(at / 60)),
    );
    if (path.endsWith('/history')) return { step_ms: 1000, lag_ms: wave, changes_per_s: wave };
    if (path.startsWith('/v1/events')) return [];
    return path === '/v1/status' ? this.#status : { message: 'Done as asked.' };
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
