import type { Agent, IncomingMessage } from 'node:http';
import { userInfo } from 'node:os';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { Fault } from '../../src/model/fault.ts';
import type { DlqEntry, DlqPageQuery } from '../../src/model/status/dlq.ts';
import type { ActionResult, ForgetRequest, ForgetResult } from '../../src/model/status/pipeline.ts';
import {
  type AgentEvent,
  type AgentStatus,
  type ErrorBody,
  type Problem,
  type ReloadResult,
  type StreamMessage,
  USER_HEADER,
} from './api.ts';
import { connectSocket, socketStateOf } from './socket-address.ts';

// An import would also load Node's WebSocket client, and add 50 ms to every command.
const http = process.getBuiltinModule('node:http');

/**
 * - `refused`: the agent understood, and the answer is no.
 * - `away`: no agent answered; one may be starting or restarting.
 * - `failed`: anything else.
 */
type ControlOutcome = 'refused' | 'away' | 'failed';

/** The only error that a client throws, apart from the abort reason of a signal that it was given. */
export class ControlFault extends Fault {
  readonly outcome: ControlOutcome;

  constructor(outcome: ControlOutcome, problem: Problem) {
    super({ kind: outcome === 'away' ? 'transient' : 'fatal', ...problem });
    this.outcome = outcome;
  }
}

export interface Series extends Disposable {
  readonly agent: Agent;
}

interface Call {
  readonly method: 'GET' | 'POST';
  readonly path: string;
  readonly body?: object;
  /** How long the connection may be idle. 0 means no limit. */
  readonly idleMs: number;
  readonly signal: AbortSignal | undefined;
  readonly series?: Series | undefined;
}

const READ_IDLE_MS = 10_000;
/** An action may first have to drain a pipeline. */
const ACTION_IDLE_MS = 300_000;

/** A client of one agent. A call opens its own connection unless it is given one, so the client survives restarts. It never retries a call. */
export class ControlClient {
  readonly socketPath: string;

  constructor(socketPath: string) {
    this.socketPath = socketPath;
  }

  /** A connection for many actions in a row. The agent starts a process to learn each connection's user. */
  series(): Series {
    const agent = this.#connections(true);
    return { agent, [Symbol.dispose]: () => agent.destroy() };
  }

  status(signal?: AbortSignal): Promise<AgentStatus> {
    return this.get('/status', signal);
  }

  dlq(query: DlqPageQuery, signal?: AbortSignal): Promise<DlqEntry[]> {
    return this.get(`/dlq${queryString(query)}`, signal);
  }

  events(afterId: number, signal?: AbortSignal): Promise<AgentEvent[]> {
    return this.get(`/events${queryString({ after_id: afterId })}`, signal);
  }

  pause(pipeline: string, signal?: AbortSignal): Promise<ActionResult> {
    return this.post(pipelinePath(pipeline, 'pause'), {}, signal);
  }

  resume(pipeline: string, signal?: AbortSignal): Promise<ActionResult> {
    return this.post(pipelinePath(pipeline, 'resume'), {}, signal);
  }

  resync(pipeline: string, table: string | null, keepsHistory = false): Promise<ActionResult> {
    return this.post(pipelinePath(pipeline, 'resync'), { table, ...(keepsHistory && { keep_history: true }) });
  }

  forget(pipeline: string, request: ForgetRequest, signal?: AbortSignal): Promise<ForgetResult> {
    return this.post(pipelinePath(pipeline, 'forget'), request, signal);
  }

  reload(signal?: AbortSignal): Promise<ReloadResult> {
    return this.post('/reload', {}, signal);
  }

  /** Resolves once all that the source had committed is applied or parked. Only the signal can time it out. */
  wait(pipeline: string, signal: AbortSignal): Promise<ActionResult> {
    return this.#call({ method: 'POST', path: pipelinePath(pipeline, 'wait'), idleMs: 0, signal });
  }

  /**
   * Yields a status at once, then every second and before any event. Also yields each event after `afterEventId`
   * (default: from now on). It ends only by throwing: a `ControlFault` when the agent goes away, or the signal's
   * reason.
   */
  async *stream(signal: AbortSignal, afterEventId?: number): AsyncGenerator<StreamMessage, never> {
    const path = `/stream${queryString({ after_id: afterEventId })}`;
    let response: IncomingMessage | undefined;
    try {
      response = await this.#send({ method: 'GET', path, idleMs: READ_IDLE_MS, signal });
      for await (const line of createInterface({ input: response })) {
        if (line.startsWith('data: ')) yield JSON.parse(line.slice('data: '.length)) as StreamMessage;
      }
      throw new Error('it closed the connection');
    } catch (error) {
      throw this.#toFault(error, signal);
    } finally {
      response?.destroy();
    }
  }

  get<T>(path: string, signal?: AbortSignal, idleMs = READ_IDLE_MS): Promise<T> {
    return this.#call({ method: 'GET', path, idleMs, signal });
  }

  post<T>(path: string, body: object, signal?: AbortSignal, idleMs = ACTION_IDLE_MS, series?: Series): Promise<T> {
    return this.#call({ method: 'POST', path, body, idleMs, signal, series });
  }

  async #call<T>(call: Call): Promise<T> {
    try {
      return (await json(await this.#send(call))) as T;
    } catch (error) {
      throw this.#toFault(error, call.signal);
    }
  }

  async #send({ method, path, body, idleMs, signal, series }: Call): Promise<IncomingMessage> {
    const headers = { 'content-type': 'application/json', [USER_HEADER]: encodeURIComponent(operatorName()) };
    const agent = series?.agent ?? this.#connections(false);
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const sent = http.request({ method, path: `/v1${path}`, headers, signal, agent }, resolve);
      sent.setTimeout(idleMs, () => sent.socket?.destroy(new Error(`it said nothing for ${idleMs / 1000} s`)));
      sent.on('error', reject).end(body && JSON.stringify(body));
    });
    if (response.statusCode === 200) return response;
    const { error } = (await json(response)) as Partial<ErrorBody>;
    if (typeof error?.message !== 'string') throw new SyntaxError('not a problem');
    const outcome = response.statusCode === 409 ? 'refused' : response.statusCode === 503 ? 'away' : 'failed';
    throw new ControlFault(outcome, error);
  }

  #connections(keepAlive: boolean): Agent {
    const { socketPath } = this;
    const agent = new http.Agent({ keepAlive });
    agent.createConnection = (_, done) => {
      connectSocket(socketPath).then(
        (socket) => done?.(null, socket),
        (error: unknown) =>
          done?.(
            socketStateOf(error) === 'denied' ? permissionDenied(socketPath) : noAgent(socketPath),
            undefined as never,
          ),
      );
      return undefined;
    };
    return agent;
  }

  #toFault(error: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    if (error instanceof ControlFault) return error;
    const { code, message } = error as NodeJS.ErrnoException;
    if (error instanceof SyntaxError || code?.startsWith('HPE_')) {
      return new ControlFault('failed', {
        code: 'not_an_agent',
        message: `What listens at ${this.socketPath} is not a Tandem agent.`,
        next: 'Check the path given to --socket, or control.socket in the config.',
      });
    }
    return new ControlFault('away', {
      code: 'agent_lost',
      message: `The agent at ${this.socketPath} did not finish its answer: ${message}.`,
      next: "Look at the agent's log. Run `tandem status` before you repeat an action, which may have been done.",
    });
  }
}

function noAgent(socketPath: string): ControlFault {
  return new ControlFault('away', {
    code: 'no_agent',
    message: `No agent is running at ${socketPath}.`,
    next: 'Start one with `tandem run`.',
  });
}

export function permissionDenied(socketPath: string): ControlFault {
  return new ControlFault('failed', {
    code: 'permission_denied',
    message: `Permission denied for the agent's socket, ${socketPath}.`,
    next: "Run this as the agent's user, or join the group that control.group names in its config.",
  });
}

export function operatorName(): string {
  try {
    return process.env.SUDO_USER || userInfo().username;
  } catch {
    // A container may run under an id that has no account.
    return `uid ${process.getuid?.()}`;
  }
}

export const pipelinePath = (pipeline: string, action: string) =>
  `/pipelines/${encodeURIComponent(pipeline)}/${action}`;

export function queryString(query: object): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `?${new URLSearchParams(given.map(([name, value]): [string, string] => [name, String(value)]))}`;
}
