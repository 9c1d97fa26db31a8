import { fieldsFor } from '../../agent/config/fields.ts';
import { pipelineSchema } from '../../agent/config/pipeline-schema.ts';
import { asFault } from '../../src/change/fault.ts';
import { keyId } from '../../src/change/key.ts';
import { backoffMs } from '../../src/change/retries.ts';
import type { PipelineSettings } from '../../src/change/settings.ts';
import { Scope } from '../../src/change/waiting.ts';
import { syncShard } from '../../src/cutover/force-sync.ts';
import { startOver } from '../../src/replicate/admission.ts';
import { REWIND } from '../../src/replicate/checkpoints.ts';
import { Pipeline } from '../../src/replicate/pipeline.ts';
import type { Ports } from '../../src/replicate/ports.ts';
import { Database } from '../../src/state/database.ts';
import type { PipelineStore } from '../../src/state/pipeline-store.ts';
import { State } from '../../src/state/state.ts';
import { Breaker } from '../../src/verify/breaker.ts';
import { catalogPort, rowStorePort } from './catalog-ports.ts';
import { digestsPort } from './digest-ports.ts';
import { Network, type Side } from './network.ts';
import type { Plan } from './plan.ts';
import type { Process } from './process.ts';
import type { Source } from './source.ts';
import { changeLogPort, snapshotPort } from './source-ports.ts';
import { STAMP, type Target } from './target.ts';
import { editorPort, SinkPort } from './target-ports.ts';

// The one file that knows how the engine is configured, wired and driven, and how its state is read.

const NAME = 'main';

const config = pipelineSchema(fieldsFor({ env: {}, folder: '.' }));

/** Read as a config file is, so every other setting has its default. */
function settingsFor({ copied, mirror, stamps, lanes, hazards, verifies }: Plan): PipelineSettings {
  const pipeline = config.parse({
    source: 'mysql://tandem@source.invalid/shop',
    target: 'mysql://tandem@target.invalid/shop',
    tables: copied,
    schema: mirror ? 'mirror' : 'manual',
    lanes: String(lanes),
    // A delay this short sends many rows to their second look.
    verify: { enabled: String(verifies), delay: '5ms' },
    old_tool: { max_lag: verifies ? '15s' : '1m' },
    repair: { auto: 'false' },
    ...(stamps && { stamp: { commit_time: STAMP } }),
    ...(hazards.has('oldTool') && { stage: 'shadow' }),
  });
  return pipeline(NAME).settings;
}

function connect(network: Network, source: Source, target: Target): Ports {
  const [onSource, onTarget] = [() => source.tablesAt(source.visible), () => target.tables];
  const member = { rows: rowStorePort(network, 'source', onSource), catalog: catalogPort(network, 'source', onSource) };
  const copy = { rows: rowStorePort(network, 'target', onTarget), catalog: catalogPort(network, 'target', onTarget) };
  const sink = new SinkPort(network, target, copy.catalog);
  const log = changeLogPort(network, source);
  const breaker = (side: Side) => new Breaker(side, side, network.process.runtime);
  return {
    source: { name: 'shop', ...member, members: [{ ...member, log }], log, snapshots: snapshotPort(network, source) },
    target: { ...copy, sink, editor: editorPort(network, source, target, sink) },
    check: {
      delayedLog: log,
      spareLog: log,
      source: member.rows,
      target: copy.rows,
      replica: null,
      sourceDigests: [digestsPort(network, 'source', onSource)],
      targetDigests: digestsPort(network, 'target', onTarget),
      breakers: { sources: [breaker('source')], target: breaker('target'), replica: null },
    },
  };
}

/** The state file, which outlives every process. */
export class Disk {
  readonly database = new Database(':memory:');

  /** Changes with every write. */
  get writes(): number {
    return this.database.get<{ count: number }>('SELECT total_changes() AS count').count;
  }

  get checkpoint(): number | null {
    const sql = "SELECT CAST(record ->> 'checkpoint' AS INTEGER) AS position FROM pipelines";
    return this.database.get<{ position: number | null }>(sql)?.position ?? null;
  }

  get hasCascades(): boolean {
    return this.database.get('SELECT 1 FROM cascades') !== undefined;
  }

  get hasMarks(): boolean {
    return this.database.get('SELECT 1 FROM marks') !== undefined;
  }

  /** Those that wait for the snapshot or for a backfill. */
  get tablesToCopy(): string[] {
    const sql = "SELECT tbl FROM tables WHERE coalesce(record ->> 'copy', record ->> 'backfill') IS NOT NULL";
    return this.database.all<{ tbl: string }>(sql).map(({ tbl }) => tbl);
  }

  get tablesToPrune(): string[] {
    const sql = "SELECT tbl FROM tables WHERE record ->> '$.backfill.steps[0]' = 'prune'";
    return this.database.all<{ tbl: string }>(sql).map(({ tbl }) => tbl);
  }

  /** The rows that verification has ever called wrong. */
  get findings(): string[] {
    const rows = this.database.all<{ tbl: string; key_text: string }>('SELECT tbl, key_text FROM dlq_findings');
    return rows.map(({ tbl, key_text }) => `${tbl} ${Object.values(JSON.parse(key_text)).join('/')}`);
  }

  isParked(table: string, id: string): boolean {
    const sql = `SELECT 1 FROM dlq JOIN dlq_causes ON dlq_causes.id = cause WHERE tbl = ? AND key_id = ? AND standing = 'open'`;
    return this.database.get(sql, table, keyId(id.split('/'))) !== undefined;
  }
}

/** One process's pipeline, kept going as the supervisor does. An operator answers each gap with a resync. */
export class Engine {
  readonly process: Process;
  /** Resolves after `stop`. */
  readonly ended: Promise<void>;
  readonly #stop = new AbortController();
  readonly #released = new AbortController();
  readonly #state: State;
  readonly #store: PipelineStore;
  #running: { pipeline: Pipeline; life: AbortSignal } | null = null;

  constructor(process: Process, disk: Disk, source: Source, target: Target) {
    this.process = process;
    this.#state = new State(process.open(disk.database), '', process.runtime.nowMs);
    this.#store = this.#state.pipeline(NAME);
    this.ended = this.#supervise(source, target).catch(() => {});
  }

  get queuedBytes(): number | null {
    return this.#running?.pipeline.status().queued_bytes ?? null;
  }

  stop(): void {
    this.#stop.abort();
  }

  /** For when the schedule is over. Node keeps for good a scope that is never aborted, and all that it refers to. */
  release(): void {
    this.process.isAlive = false;
    this.#released.abort();
  }

  setPaused(paused: boolean): Promise<boolean> {
    return this.#answers(async () => {
      this.#store.update({ paused });
      this.#running?.pipeline.steer();
      return true;
    });
  }

  wait(): Promise<boolean> {
    return this.#ask((pipeline, life) => pipeline.wait(life).then(() => true));
  }

  resync(table: string | null): Promise<boolean> {
    return this.#ask((pipeline) => pipeline.resync(table).then(() => true));
  }

  sweep(): Promise<boolean> {
    return this.#ask(async ({ parts }) => {
      parts.sweeper.request(null);
      return true;
    });
  }

  /** Gives the ids of the rows that it vouches for. */
  forceSync(table: string, ids: readonly string[]): Promise<string[] | false> {
    return this.#ask(async ({ parts }, life) => {
      const shape = parts.tables.current(table);
      if (!shape) return false;
      const rows = await syncShard(
        parts,
        shape,
        ids.map((id) => id.split('/')),
        life,
      );
      return rows.filter(({ outcome }) => typeof outcome === 'string').map(({ key }) => key.join('/'));
    });
  }

  async #ask<T>(work: (pipeline: Pipeline, life: AbortSignal) => Promise<T>): Promise<T | false> {
    const running = this.#running;
    if (!running) return false;
    return this.#answers(() =>
      work(running.pipeline, running.life).catch((error) => (running.life.aborted ? false : Promise.reject(error))),
    );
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

  async #supervise(source: Source, target: Target): Promise<void> {
    const { runtime, world } = this.process;
    const { signal } = this.#stop;
    for (let failures = 0; !signal.aborted; failures++) {
      const fault = await this.#runOnce(source, target).then(() => null, asFault);
      if (this.#running) failures = 0;
      this.#running = null;
      if (!fault || signal.aborted || !this.process.isAlive) return;
      world.trace?.('agent', `its run ends with ${fault.code}`);
      const isTrueGap = fault.kind === 'gap' && (world.has('purgedLog') || world.has('lostWrites'));
      if (isTrueGap) startOver(this.#store);
      else if (fault !== REWIND && fault.kind !== 'transient' && fault.kind !== 'schema')
        world.fail('no stop', `The pipeline stopped: ${(fault.cause as Error)?.stack ?? fault.message}`);
      await runtime.sleep(backoffMs(failures, runtime), signal);
    }
  }

  async #runOnce(source: Source, target: Target): Promise<void> {
    const { runtime, world } = this.process;
    using life = new Scope(this.#released.signal);
    const pipeline = await Pipeline.admit({
      settings: settingsFor(world.plan),
      shard: { index: 0, count: 1 },
      ports: connect(new Network(this.process, life.signal), source, target),
      store: this.#store,
      dlq: this.#state.dlq,
      tally: { matched: 0, mismatched: 0, inconclusive: 0, repaired: 0 },
      runtime,
      record: (message) => runtime.log.info({}, message),
    });
    this.#running = { pipeline, life: life.signal };
    await pipeline.run(this.#stop.signal, life);
  }
}
