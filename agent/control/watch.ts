import type { Agent } from '../agent.ts';
import { sleep } from '../system-runtime.ts';
import { type AgentStatus, PAGE_LIMIT, type StreamMessage } from './api.ts';

const LOOK_EVERY_MS = 100;
const STATUS_EVERY_MS = 1000;

/** What a watcher should hear of at once; numbers can wait for the next second. */
const outline = ({ pipelines, alerts }: AgentStatus) =>
  JSON.stringify([pipelines.map(({ name, state }) => [name, state]), alerts.map(({ code }) => code)]);

/** One client's event stream. It is pulled, so a client that stops reading costs no memory and misses no event. */
export async function* watchAgent(
  agent: Agent,
  afterEventId: number | undefined,
  signal: AbortSignal,
): AsyncGenerator<StreamMessage> {
  let lastEventId = afterEventId ?? agent.state.events.lastId;
  let sent = { outline: '', atMs: 0 };
  while (!signal.aborted) {
    const status = agent.status();
    const events = agent.state.events.after(lastEventId, PAGE_LIMIT);
    const now = { outline: outline(status), atMs: performance.now() };
    if (events.length > 0 || now.outline !== sent.outline || now.atMs - sent.atMs >= STATUS_EVERY_MS) {
      sent = now;
      yield { type: 'status', status };
    }
    for (const event of events) yield { type: 'event', event };
    lastEventId = events.at(-1)?.id ?? lastEventId;
    await sleep(events.length === PAGE_LIMIT ? 0 : LOOK_EVERY_MS, signal);
  }
}
