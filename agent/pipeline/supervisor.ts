import { asFault, Fault } from '../../src/change/fault.ts';
import { backoffMs } from '../../src/change/retries.ts';
import type { Runtime } from '../../src/change/runtime.ts';
import { writesTarget } from '../../src/change/settings.ts';
import { Scope, Wakeup } from '../../src/change/waiting.ts';
import { describeAddress } from '../../src/mysql/address.ts';
import { inspectServers } from '../../src/mysql/preflight/preflight.ts';
import { ensureDatabase } from '../../src/mysql/schema/ensure-database.ts';
import { refusalFor, startOver } from '../../src/replicate/admission.ts';
import { REWIND } from '../../src/replicate/checkpoints.ts';
import { Pipeline, type RunStatus } from '../../src/replicate/pipeline.ts';
import { type PipelineStatus, problemOf } from '../../src/replicate/status.ts';
import type { PipelineStore } from '../../src/state/pipeline-store.ts';
import type { State } from '../../src/state/state.ts';
import type { PipelineConfig } from '../config/config.ts';
import { connect } from './connect.ts';

type Phase =
  | { readonly is: 'starting' }
  | { readonly is: 'running'; readonly pipeline: Pipeline; readonly life: AbortSignal }
  | { readonly is: 'retrying' | 'stopped'; readonly fault: Fault };

const NEVER_RAN: RunStatus = {
  state: 'starting',
  problem: null,
  lag_ms: null,
  changes_per_s: 0,
  changes_total: 0,
  queued_bytes: 0,
  batch_cap: 0,
  position: null,
  log_left_ms: null,
  snapshot: null,
  large_transaction: null,
  tables: [],
};

/** Far above the ids that people give their servers. */
const FIRST_SERVER_ID = 2 ** 31;

/** Starts one pipeline and keeps it going, whatever becomes of the others. */
export class Supervisor {
  /** Why a pipeline that has never run cannot start; null once it is past that. */
  readonly refusal: Promise<Fault | null>;
  readonly #config: PipelineConfig;
  readonly #state: State;
  readonly #store: PipelineStore;
  readonly #runtime: Runtime;
  readonly #stop = new AbortController();
  readonly #changed = new Wakeup();
  readonly #refused = Promise.withResolvers<Fault | null>();
  readonly #ended: Promise<void>;
  readonly #warned = new Set<string>();
  #phase: Phase = { is: 'starting' };
  #lastRun = { status: NEVER_RAN, endedMs: 0 };

  constructor(config: PipelineConfig, state: State, runtime: Runtime) {
    this.#config = config;
    this.#state = state;
    this.#store = state.pipeline(config.settings.name);
    this.#runtime = runtime;
    this.refusal = this.#refused.promise;
    if (this.#store.record.sourceName !== null) this.#refused.resolve(null);
    this.#ended = this.#supervise().catch((error) => {
      if (!this.#stop.signal.aborted) throw error;
    });
  }

  status(): PipelineStatus {
    const { settings, source, target } = this.#config;
    return {
      name: settings.name,
      source: describeAddress(source),
      target: describeAddress(target),
      ...this.#runStatus(),
      dlq: this.#state.dlq.summary(settings.name),
    };
  }

  async wait(signal: AbortSignal): Promise<void> {
    for (;;) {
      using waiting = new Scope(signal, this.#stop.signal);
      const { pipeline, life } = await this.#running(waiting.signal);
      using during = new Scope(waiting.signal, life);
      try {
        return await pipeline.wait(during.signal);
      } catch (error) {
        if (waiting.signal.aborted || (!life.aborted && error !== REWIND)) throw error;
        await this.#changed.until(
          () => this.#phase.is !== 'running' || this.#phase.pipeline !== pipeline,
          waiting.signal,
        );
      }
    }
  }

  async pause(): Promise<void> {
    this.#setPaused(true);
  }

  async resume(): Promise<void> {
    this.#setPaused(false);
    if (this.#phase.is === 'stopped') this.#enter({ is: 'starting' });
  }

  async resync(table: string | null): Promise<void> {
    const { name } = this.#config.settings;
    const phase = this.#phase;
    if (phase.is === 'running') return phase.pipeline.resync(table);
    if (phase.is === 'stopped' && phase.fault.kind === 'gap' && table === null) {
      startOver(this.#store);
      return this.resume();
    }
    if (phase.is === 'starting') {
      await this.#changed.until(() => this.#phase.is !== 'starting', this.#stop.signal);
      return this.resync(table);
    }
    const { message, next, kind } = phase.fault;
    throw new Fault({
      kind: 'fatal',
      code: 'not_running',
      message: `Pipeline ${name} is not running${kind === 'gap' ? ', and one table cannot be copied alone' : ''}. ${message}`,
      next,
    });
  }

  async stop(): Promise<void> {
    this.#stop.abort(
      new Fault({
        kind: 'fatal',
        code: 'agent_stopping',
        message: 'The pipeline is shutting down.',
        next: 'Try again once it is back.',
      }),
    );
    this.#refused.resolve(null);
    await this.#ended;
  }

  async #supervise(): Promise<void> {
    const { signal } = this.#stop;
    for (let failures = 0; !signal.aborted; failures++) {
      const fault = await this.#runOnce().then(() => null, asFault);
      if (!fault || signal.aborted) return;
      if (this.#phase.is === 'running') {
        this.#lastRun = { status: this.#runStatus(), endedMs: this.#runtime.nowMs() };
        failures = 0;
      }
      const retries = fault === REWIND || fault.kind === 'transient' || fault.kind === 'schema';
      this.#report(fault, retries);
      this.#enter({ is: retries ? 'retrying' : 'stopped', fault });
      // Another agent's lease may end, and a gap is mended through the running agent.
      this.#refused.resolve(fault.code === 'lease_held' || fault.kind === 'gap' ? null : fault);
      if (retries) await this.#runtime.sleep(backoffMs(failures, this.#runtime), signal);
      else await this.#changed.until(() => this.#phase.is !== 'stopped', signal);
    }
  }

  async #runOnce(): Promise<void> {
    const { settings, source, target } = this.#config;
    const { log } = this.#runtime;
    using life = new Scope();
    let pipeline: Pipeline;
    {
      // Until the pipeline runs there is nothing to drain, so a stop cuts in.
      using starting = new Scope();
      this.#stop.signal.addEventListener('abort', () => life.abort(), { signal: starting.signal });
      await this.#preflight(life.signal);
      if (writesTarget(settings)) await ensureDatabase(source, target, life.signal);
      const ports = connect(this.#config, this.#state, this.#serverId(), log, life.signal);
      pipeline = await Pipeline.admit({
        settings,
        ports,
        store: this.#store,
        dlq: this.#state.dlq,
        runtime: this.#runtime,
      });
    }
    this.#refused.resolve(null);
    this.#enter({ is: 'running', pipeline, life: life.signal });
    log.info({ source: describeAddress(source), target: describeAddress(target) }, 'Started');
    await pipeline.run(this.#stop.signal, life);
  }

  async #preflight(signal: AbortSignal): Promise<void> {
    const findings = await inspectServers(this.#config, signal);
    const refusal = refusalFor(findings);
    if (refusal) throw refusal;
    for (const { code, message, next } of findings) {
      if (!this.#warned.has(message)) this.#runtime.log.warn({ code, next }, message);
      this.#warned.add(message);
    }
  }

  #serverId(): number {
    const known = this.#config.serverId ?? this.#store.record.serverId;
    if (known !== null) return known;
    const serverId = FIRST_SERVER_ID + Math.floor(this.#runtime.random() * 2 ** 30);
    this.#store.update({ serverId });
    return serverId;
  }

  #report(fault: Fault, retries: boolean): void {
    if ('fault' in this.#phase && this.#phase.fault.code === fault.code) return;
    const { code, next, message, cause } = fault;
    const stack = code === 'internal' && cause instanceof Error ? { stack: cause.stack } : {};
    this.#runtime.log[retries && this.#store.record.sourceName !== null ? 'warn' : 'error'](
      { code, next, ...stack },
      message,
    );
    if (retries) return;
    try {
      this.#state.events.record({ pipeline: this.#store.name, user: null, message: `Stopped. ${message}` });
    } catch {
      // The disk may be what stopped it; the log has the cause.
    }
  }

  async #running(signal: AbortSignal): Promise<Extract<Phase, { is: 'running' }>> {
    for (;;) {
      const phase = this.#phase;
      if (phase.is === 'running') return phase;
      if (phase.is === 'stopped') throw phase.fault;
      await this.#changed.until(() => this.#phase !== phase, signal);
    }
  }

  #runStatus(): RunStatus {
    const phase = this.#phase;
    const { status: last, endedMs } = this.#lastRun;
    if (phase.is === 'running') {
      const status = phase.pipeline.status();
      return { ...status, changes_total: last.changes_total + status.changes_total };
    }
    const sinceMs = Math.round(this.#runtime.nowMs() - endedMs);
    return {
      ...last,
      state: phase.is,
      problem: 'fault' in phase ? problemOf(phase.fault) : null,
      lag_ms: last.lag_ms === null ? null : last.lag_ms + sinceMs,
      log_left_ms: last.log_left_ms === null ? null : Math.max(0, last.log_left_ms - sinceMs),
      changes_per_s: 0,
      queued_bytes: 0,
      large_transaction: null,
    };
  }

  #setPaused(paused: boolean): void {
    if (this.#store.record.paused !== paused) this.#store.update({ paused });
    if (this.#phase.is === 'running') this.#phase.pipeline.steer();
  }

  #enter(phase: Phase): void {
    this.#phase = phase;
    this.#changed.notify();
  }
}
