import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, cpSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { readPaths } from '../../agent/config/paths.ts';
import { ControlClient, ControlFault } from '../../agent/control/client.ts';
import { scratchFolder } from '../../test/support/scratch.ts';
import type { Trial } from '../workload.ts';

const GIVE_UP_MS = 30 * 60_000;
const CLOCK_TICKS_PER_S = 100;

export function usageOf(pid: number): Pick<Trial, 'peakMemoryBytes' | 'cpuSeconds'> {
  const peakKib = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
  const [userTicks, systemTicks] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(11, 13);
  return {
    peakMemoryBytes: Number(peakKib) * 1024,
    cpuSeconds: (Number(userTicks) + Number(systemTicks)) / CLOCK_TICKS_PER_S,
  };
}

/** The packaged binary with default settings unless some are given, and state that can go back to a saved point. */
export class Tandem {
  readonly #binary: string;
  readonly #folder = scratchFolder('tandem');
  readonly #stateDir: string;
  readonly #client: ControlClient;
  readonly #names: string[];

  /** Takes the settings of each pipeline. */
  constructor(binary: string, ...pipelines: object[]) {
    const config = join(this.#folder, 'tandem.yaml');
    const named = Object.fromEntries(pipelines.map((settings, at) => [`bench${at || ''}`, settings]));
    writeFileSync(config, JSON.stringify(pipelines.length > 0 ? { pipelines: named } : {}));
    this.#names = Object.keys(named);
    const { stateDir, socket } = readPaths(config, {});
    this.#binary = binary;
    this.#stateDir = stateDir;
    this.#client = new ControlClient(socket);
  }

  /** Adds top-level sections to the config. */
  with(sections: object): this {
    const config = join(this.#folder, 'tandem.yaml');
    writeFileSync(config, JSON.stringify({ ...JSON.parse(readFileSync(config, 'utf8')), ...sections }));
    return this;
  }

  /**
   * Times `tandem run` from the start of the process until the target has all that the source had committed, and then
   * stops it. SIGKILL leaves it no chance to finish work that was not timed.
   */
  catchUp(stopWith: 'SIGTERM' | 'SIGKILL'): Promise<Trial> {
    return this.running(stopWith, async () => ({}));
  }

  /** As `catchUp`, but then runs `work`, whose findings replace the trial's. */
  async running(
    stopWith: 'SIGTERM' | 'SIGKILL',
    work: (caughtUp: () => Promise<unknown>) => Promise<Partial<Trial>>,
  ): Promise<Trial> {
    const logFile = join(this.#folder, 'agent.log');
    const log = openSync(logFile, 'w');
    const startMs = performance.now();
    const agent = spawn(this.#binary, ['run'], { cwd: this.#folder, env: {}, stdio: ['ignore', log, log] });
    closeSync(log);
    const kill = () => agent.kill('SIGKILL');
    process.once('exit', kill);
    const ended = new AbortController();
    const exit = once(agent, 'exit').then(() => ended.abort(new Error('it exited')));
    try {
      const caughtUp = () => this.#wait(AbortSignal.any([ended.signal, AbortSignal.timeout(GIVE_UP_MS)]));
      await caughtUp();
      return { seconds: (performance.now() - startMs) / 1000, ...(await work(caughtUp)), ...usageOf(agent.pid) };
    } catch (cause) {
      throw new Error(`Tandem did not catch up: ${cause.message}\n${readFileSync(logFile, 'utf8')}`, { cause });
    } finally {
      agent.kill(stopWith);
      await exit;
      process.off('exit', kill);
    }
  }

  // What `tandem wait` does, without a second process to compete for the processor.
  async #wait(signal: AbortSignal): Promise<unknown> {
    for (;;) {
      try {
        if (this.#names.length === 0) return await this.#client.status(signal);
        return await Promise.all(this.#names.map((name) => this.#client.wait(name, signal)));
      } catch (error) {
        if (!(error instanceof ControlFault && error.outcome === 'away')) throw error;
        await sleep(20);
      }
    }
  }

  async pipelines() {
    return (await this.#client.status()).pipelines;
  }

  /** Throws unless it exits 0. */
  async command(...args: string[]): Promise<void> {
    await promisify(execFile)(this.#binary, ['-c', 'tandem.yaml', ...args], { cwd: this.#folder, env: {} });
  }

  save(): void {
    cpSync(this.#stateDir, join(this.#folder, 'saved'), { recursive: true });
  }

  restore(): void {
    rmSync(this.#stateDir, { recursive: true });
    cpSync(join(this.#folder, 'saved'), this.#stateDir, { recursive: true });
  }
}
