import { recordStage } from '../../src/engine/core/take-on-table.ts';
import type { Pipeline } from '../../src/engine/pipeline/pipeline.ts';
import { ShardSupervisor } from '../../src/engine/pipeline/shard-supervisor.ts';
import { asFault, type Fault } from '../../src/model/fault.ts';
import { type Stage, stageWrites } from '../../src/model/settings.ts';
import { abortable } from '../../src/runtime/waiting.ts';
import { State } from '../../src/state/state.ts';
import type { Disk, Entry } from './disk.ts';
import { Network, simulatedFault } from './network.ts';
import type { Process } from './process.ts';
import type { Source } from './source.ts';
import type { Target } from './target.ts';
import { connect, settingsFor } from './wiring.ts';

interface Surroundings {
  readonly disk: Disk;
  readonly sources: readonly Source[];
  readonly targets: readonly Target[];
}

const USER = 'operator';

/** One process's pipeline, and the commands that the agent offers on it. Each gives false when it fails. */
export class Engine {
  readonly process: Process;
  readonly #released = new AbortController();
  readonly #state: State;
  readonly #shards: readonly ShardSupervisor[];

  constructor(process: Process, { disk, sources, targets }: Surroundings, onStop: (fault: Fault) => void) {
    this.process = process;
    this.#state = new State(process.open(disk), '', process.runtime.nowMs);
    this.#shards = targets.map((target) => this.#supervise(sources, target, onStop));
  }

  /** The agent's own supervisor, over simulated ports. The simulated servers pass every preflight. */
  #supervise(sources: readonly Source[], target: Target, onStop: (fault: Fault) => void): ShardSupervisor {
    const { process } = this;
    const { runtime, world } = process;
    // The operator learns of a stop from the log. Any other error in the log fails the schedule.
    const error = (facts: object, message: string) =>
      queueMicrotask(() => {
        if (!process.isAlive) return;
        if (shard.stoppedBy?.message === message) onStop(shard.stoppedBy);
        else if (shard.status().problem?.message !== message) runtime.log.error(facts, message);
      });
    const shard: ShardSupervisor = new ShardSupervisor({
      settings: settingsFor(world.plan),
      shard: { index: target.shard, count: world.plan.placement.shards },
      state: this.#state,
      runtime: { ...runtime, log: { ...runtime.log, error } },
      origin: { label: 'source', inspect: async () => [] },
      target: { label: target.name, createDatabase: async () => {} },
      ended: this.#released.signal,
      connect: (_, signal) => connect(new Network(process, signal), sources, target, this.#state.id),
      peers: () => this.#shards.flatMap((other) => (other !== shard && other.pipeline ? other.asPeer : [])),
    });
    shard.ended.catch((thrown) => process.isAlive && world.fail('no stop', `The supervisor threw ${thrown.stack}`));
    return shard;
  }

  #withRun<T>(shard: ShardSupervisor, work: (pipeline: Pipeline, life: AbortSignal) => Promise<T>): Promise<T> {
    return shard.withRun(this.#released.signal, (pipeline, life) =>
      abortable(work(pipeline, life), life).catch((error) => {
        throw life.aborted ? simulatedFault('transient', 'not_running') : error;
      }),
    );
  }

  get isIdle(): boolean {
    return this.#shards.every(({ pipeline }) => pipeline?.status().queued_bytes === 0);
  }

  get stoppedShards(): number {
    return this.process.isAlive ? this.#shards.filter(({ stoppedBy }) => stoppedBy).length : 0;
  }

  /** Tables that some shard does not write, because it found rows in them. */
  get filledTables(): string[] {
    const tables = this.#shards.flatMap(({ pipeline }) => pipeline?.status().tables ?? []);
    return [...new Set(tables.filter(({ problem }) => problem?.code === 'target_filled').map(({ name }) => name))];
  }

  async stop(): Promise<void> {
    await Promise.race([Promise.allSettled(this.#shards.map((shard) => shard.stop())), this.process.killed]);
  }

  /** For when the schedule is over. Node keeps for good a scope that is never aborted, and all that it refers to. */
  release(): void {
    this.process.isAlive = false;
    this.#released.abort();
  }

  setPaused(paused: boolean): Promise<boolean> {
    return this.#onEach((shard) => (paused ? shard.pause() : shard.resume()));
  }

  wait(): Promise<boolean> {
    return this.#inEachRun((pipeline, life) => pipeline.wait(life));
  }

  resync(table: string | null): Promise<boolean> {
    return this.#onEach((shard) => shard.resync(table, false));
  }

  requestSweep(): Promise<boolean> {
    return this.#inEachRun(async ({ parts }) => parts.sweeper.request(null));
  }

  /** Sweeps every table, and returns when that is done. */
  verify(): Promise<boolean> {
    return this.#inEachRun(({ parts: { sweeper } }, life) => sweeper.verify(sweeper.tables, false, life));
  }

  /** Gives the ids of the rows that it vouches for on this shard. */
  forceSync(shard: number, table: string, ids: readonly string[]): Promise<string[] | false> {
    const keys = ids.map((id) => id.split('/'));
    return this.#answers(() =>
      this.#withRun(this.#shards[shard], async ({ parts }, life) => {
        const shape = parts.tables.current(table);
        const rows = shape ? await parts.syncQueue.sync(shape, keys, life) : [];
        return rows.filter(({ outcome }) => typeof outcome === 'string').map(({ key }) => key.join('/'));
      }),
    );
  }

  discard({ id }: Entry): Promise<boolean> {
    return this.#answers(async () => {
      this.#state.dlq.discard([id], USER, null);
      return true;
    });
  }

  /** By its id, which allows an `extra` row to be removed. */
  replay(shard: number, { id, table }: Entry): Promise<boolean> {
    const order = { mode: 'by_hand', user: USER, removesExtra: true } as const;
    return this.#answers(() =>
      this.#withRun(this.#shards[shard], async ({ parts }, life) => {
        await parts.repairer.replay(table, this.#state.dlq.entries.byIds([id]), order, life);
        return true;
      }),
    );
  }

  /** Saves the stage for every shard at once, and returns when it is in effect. */
  async moveStage(tables: readonly string[], stage: Stage): Promise<boolean> {
    const save = async () => {
      this.#state.database.transaction(() => {
        for (const { store } of this.#shards) {
          for (const table of tables) {
            const from = store.tables.get(table)?.stage ?? null;
            store.updateTable(table, { chosenStage: stage });
            if (from !== null && (stageWrites(from) || !stageWrites(stage)))
              recordStage(store, table, stage, this.process.runtime.nowMs());
          }
        }
      });
      return true;
    };
    const takeEffect = async ({ parts }: Pipeline) => {
      if (!stageWrites(stage)) await parts.lock.exclusive(async () => {});
      await parts.discovery.run();
    };
    const isDiscovered = this.#shards.every(({ pipeline }) => pipeline?.parts.tables.isDiscovered);
    return isDiscovered && (await this.#answers(save)) && this.#inEachRun(takeEffect);
  }

  #inEachRun(work: (pipeline: Pipeline, life: AbortSignal) => Promise<unknown>): Promise<boolean> {
    return this.#onEach((shard) => this.#withRun(shard, work));
  }

  /** One shard's failure does not keep the work from the others. */
  async #onEach(work: (shard: ShardSupervisor) => Promise<unknown>): Promise<boolean> {
    const answers = this.#shards.map((shard) => this.#answers(() => work(shard).then(() => true)));
    return !(await Promise.all(answers)).includes(false);
  }

  /** False when the caller gets an error, or no answer. */
  #answers<T>(work: () => Promise<T | false>): Promise<T | false> {
    const { process } = this;
    const answer = work().catch((error) => {
      const { code, cause } = asFault(error);
      if (code === 'internal' && process.isAlive)
        process.world.fail('no stop', `A command threw ${(cause as Error).stack}`);
      return false as const;
    });
    return Promise.race([answer, process.killed]).then((result) => process.isAlive && (result as T | false));
  }
}
