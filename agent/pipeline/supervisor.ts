import type { Fault } from '../../src/change/fault.ts';
import type { Runtime } from '../../src/change/runtime.ts';
import { selectTables } from '../../src/change/selection.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import { Outage } from '../../src/mysql/outage.ts';
import type { PipelineStatus } from '../../src/replicate/status.ts';
import type { State } from '../../src/state/state.ts';
import type { PipelineConfig } from '../config/config.ts';
import { watchBreakers, wire } from './connect.ts';
import { ShardSupervisor } from './shard-supervisor.ts';
import { pipelineStatus } from './status.ts';

/** One pipeline. Each shard of its target is run by itself, from its own checkpoint, so a dead one holds up no other. */
export class Supervisor {
  /** Why a pipeline that has never run cannot start; null once it is past that. */
  readonly refusal: Promise<Fault | null>;
  readonly config: PipelineConfig;
  readonly state: State;
  readonly shards: readonly ShardSupervisor[];
  readonly outages = { source: new Outage(), target: new Outage() };
  readonly #ended = new AbortController();

  /** `all` gives the agent's pipelines. */
  constructor(config: PipelineConfig, state: State, runtime: Runtime, all: () => readonly Supervisor[]) {
    this.config = config;
    this.state = state;
    const wirings = wire(config, this.outages, runtime, this.#ended.signal);
    watchBreakers(wirings, this.#ended.signal);
    const peersOf = (index: number) => () =>
      this.shards.filter(({ pipeline }, at) => pipeline && at !== index).map(({ asPeer }) => asPeer);
    const otherWriterOf = (target: MysqlAddress) => (table: string) =>
      all().find((other) => other !== this && other.#writes(target, table))?.config.settings.name ?? null;
    this.shards = wirings.map(
      (wiring, at) =>
        new ShardSupervisor({
          ...wiring,
          state,
          runtime,
          peers: peersOf(at),
          otherWriter: otherWriterOf(wiring.target),
        }),
    );
    this.refusal = Promise.all(this.shards.map(({ refusal }) => refusal)).then((all) =>
      all.includes(null) ? null : (all[0] ?? null),
    );
  }

  status(): PipelineStatus {
    return pipelineStatus(this);
  }

  async wait(signal: AbortSignal): Promise<void> {
    await Promise.all(this.shards.map((shard) => shard.wait(signal)));
  }

  pause(): Promise<void> {
    return this.#each((shard) => shard.pause());
  }

  resume(): Promise<void> {
    return this.#each((shard) => shard.resume());
  }

  resync(table: string | null): Promise<void> {
    return this.#each((shard) => shard.resync(table));
  }

  async stop(): Promise<void> {
    await this.#each((shard) => shard.stop()).finally(() => this.#ended.abort());
  }

  #writes({ host, port, database }: MysqlAddress, targetTable: string): boolean {
    const shard = this.shards.find(
      ({ context: { target } }) => target.host === host && target.port === port && target.database === database,
    );
    if (!shard) return false;
    const selection = selectTables(this.config.settings);
    return [...shard.store.tables].some(
      ([name, { claimed, renamedTo }]) => claimed && (renamedTo ?? name) === targetTable && selection.rulesFor(name),
    );
  }

  /** One shard's failure does not keep the action from the others. */
  async #each(action: (shard: ShardSupervisor) => Promise<void>): Promise<void> {
    const failed = (await Promise.allSettled(this.shards.map(action))).find(({ status }) => status === 'rejected');
    if (failed?.status === 'rejected') throw failed.reason;
  }
}
