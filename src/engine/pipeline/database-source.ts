import { join } from 'node:path';
import { distinctFindings, type Finding } from '../../model/fault.ts';
import { READER_ROLES, type ReaderRole } from '../../ports/change-log.ts';
import type { PreflightRequest } from '../../ports/database.ts';
import type { Runtime } from '../../ports/runtime.ts';
import type { Source, SourceSession } from '../../ports/source.ts';
import type { Target } from '../../ports/target.ts';
import { Breaker, guarded } from '../../runtime/breaker.ts';
import { SILENT, systemRuntime } from '../../runtime/system-runtime.ts';
import { Scope } from '../../runtime/waiting.ts';
import type { PipelineStore } from '../../state/pipeline-store.ts';
import { mergeCatalogs } from '../replicate/merge/merged-catalog.ts';
import { mergeHistories, mergeLogs } from '../replicate/merge/merged-log.ts';
import { mergeRows, mergeSnapshots } from '../replicate/merge/merged-rows.ts';
import { SharedLog } from '../replicate/shared-log.ts';
import { ReadDigests } from '../verify/sweep-reads.ts';
import type { PipelineSource, Run, RunPorts, SourceConfig, SourceContext } from './pipeline-source.ts';

/** Far above the ids that people give their servers. */
const FIRST_SERVER_ID = 2 ** 31;
const HIGHEST_SERVER_ID = 2 ** 32 - 1;
/** Every shard holds a few batches of each source at any time, so all the shards of an agent divide this among them. */
const ALL_BATCHES_BYTES = 2 * 2 ** 20;
const SMALLEST_BATCH_BYTES = 32 * 1024;
/** A shared reader keeps this many batches for each shard, for the shards that lag a little. */
const KEPT_BATCHES_PER_SHARD = 4;

const INSPECT_ONLY: SourceContext = { runtime: systemRuntime(SILENT), outage: undefined, life: null };

export const sourceOf = (config: SourceConfig, context = INSPECT_ONLY): PipelineSource =>
  config.changes?.source(config, context) ?? new DatabaseSource(config, context);

/** Runs the preflight of every database at least once, each paired with one from the other side if there is any. */
export async function preflight(
  request: PreflightRequest,
  targets: readonly Target[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const { sources } = request;
  const inspectPair = async (_: unknown, index: number) => {
    using scope = new Scope(signal);
    const source = (await sources[index % sources.length]?.preflight(request, scope.signal)) ?? null;
    const target = (await targets[index % targets.length]?.preflight(request, scope.signal)) ?? null;
    await source?.inspect(target);
    await target?.inspect(source);
    return [...(source?.findings ?? []), ...(target?.findings ?? [])];
  };
  const found = await Promise.all(Array.from({ length: Math.max(sources.length, targets.length) }, inspectPair));
  return distinctFindings(found.flat());
}

/** A source that is one database with its own log, or several such databases merged. */
export class DatabaseSource implements PipelineSource {
  readonly label: string;
  readonly breakers: readonly Breaker[];
  readonly #config: SourceConfig;
  readonly #context: SourceContext;
  readonly #members: readonly { readonly source: Source; readonly breaker: Breaker }[];
  /** By role and member. They last as long as the pipeline, across all runs of its shards. */
  readonly #sharedLogs = new Map<string, SharedLog>();

  constructor(config: SourceConfig, context: SourceContext) {
    this.#config = config;
    this.#context = context;
    this.#members = config.sources.map((source) => ({
      source: source.withOutage(context.outage),
      breaker: new Breaker('source', source.label, context.runtime),
    }));
    this.label = config.sources.map(({ label }) => label).join(', ');
    this.breakers = this.#members.map(({ breaker }) => breaker);
  }

  watch(signal: AbortSignal): void {
    for (const { source, breaker } of this.#members) breaker.watch(source.probe(signal), signal).catch(() => {});
  }

  inspect(targets: readonly Target[], writes: boolean, signal: AbortSignal): Promise<Finding[]> {
    const { settings, acceptsFilter } = this.#config;
    const sources = this.#members.map(({ source }) => source);
    return preflight({ settings, sources, writes, acceptsFilter }, targets, signal);
  }

  connect(run: Run): RunPorts {
    const { store, signal } = run;
    const { settings, changes } = this.#config;
    const members = this.#members.map(({ source, breaker }, index) => {
      const session = source.open({ settings, signal, breaker }, run.target?.session);
      const { catalog, rows, snapshots, history } = session;
      const reader = (role: ReaderRole) => this.#openLog(run, source, session, index, role);
      const logs = { stream: reader('stream'), delayed: reader('delayed'), spare: reader('spare') };
      const checkRows = guarded(session.checkRows, breaker, signal);
      // Hashes compare only if they are made alike, so a source hashes for itself only when the target does too.
      const own = run.target?.session.digests && session.digests;
      const digests = own ? guarded(own, breaker, signal) : new ReadDigests(checkRows);
      const name = source.label;
      return { name, session, catalog, rows, snapshots, history, log: logs.stream, logs, checkRows, digests };
    });
    const log = (role: ReaderRole) =>
      mergeLogs(
        members.map(({ name, logs }) => ({ name, log: logs[role] })),
        role === 'delayed' ? 'oldest_first' : 'in_turn',
        this.#context.runtime,
      );
    const catalog = mergeCatalogs(members.map((member) => member.catalog));
    const sessions = members.map(({ session }) => session);
    const histories = members.flatMap(({ name, history }) => (history ? { name, history } : []));
    return {
      source: {
        name: this.#members.map(({ source }) => source.name).join(', '),
        log: log('stream'),
        rows: mergeRows(members),
        catalog,
        snapshots: mergeSnapshots(members),
        members,
        logsEveryState:
          !changes && members.length === 1 && this.#members.every(({ source }) => source.traits.logsOldRows),
        // When the changes come from elsewhere, the checkpoint is not a position in this source's log.
        history: changes || histories.length === 0 ? undefined : mergeHistories(histories),
      },
      check: {
        delayedLog: log('delayed'),
        spareLog: log('spare'),
        source: mergeRows(members.map((member) => ({ rows: member.checkRows, catalog: member.catalog }))),
        sourceDigests: members.map(({ digests }) => digests),
      },
      sessions,
      editorFor: ({ session, fenced }) => session.editor({ store, fenced }, sessions, catalog),
    };
  }

  /** The shards of a pipeline share one stream and one delayed reader of each source. */
  #openLog({ shard, state, store }: Run, source: Source, session: SourceSession, member: number, role: ReaderRole) {
    const { settings, acceptsFilter, serverId: stated } = this.#config;
    const { runtime, life } = this.#context;
    const firstId = stated === null ? storedServerId(store, runtime) : stated + shard.index * READER_ROLES.length;
    // Merged databases may be on one server, so each has its own server ids: every shard's, then the shared ones.
    const slots = shard.count > 1 ? shard.count + 1 : 1;
    const shareBytes = ALL_BATCHES_BYTES / (this.#members.length * Math.max(shard.count, runtime.shardCount?.() ?? 1));
    const sizeBytes = Math.round(Math.max(SMALLEST_BATCH_BYTES, shareBytes));
    // One lane writes each small transaction as a whole, so it must get it in one batch.
    const batchBytes = role === 'stream' && settings.lanes === 1 ? undefined : sizeBytes;
    // Every other reader looks at whole rows, and so does routing.
    const keepsEncoded = role === 'stream' && shard.count === 1;
    const request = {
      role,
      spoolDir: join(state.folder, 'spool'),
      batchBytes,
      keepsEncoded,
      acceptsFilter,
      log: runtime.log,
    };
    const open = (from: SourceSession, slotsAhead: number) => {
      const offset = (member * slots + slotsAhead) * READER_ROLES.length + READER_ROLES.indexOf(role);
      const serverId = ((firstId - 1 + offset) % HIGHEST_SERVER_ID) + 1;
      return from.openLog({ ...request, serverId });
    };
    const own = open(session, 0);
    if (shard.count === 1 || role === 'spare' || !life || !source.traits.sharesLog) return own;
    const name = `${role} ${member}`;
    let shared = this.#sharedLogs.get(name);
    if (!shared) {
      const log = open(source.open({ settings, signal: life }), shard.count - shard.index);
      shared = new SharedLog(
        log,
        { keptBytes: KEPT_BATCHES_PER_SHARD * shard.count * sizeBytes, joinedBytes: sizeBytes },
        runtime,
      );
      this.#sharedLogs.set(name, shared);
    }
    return shared.beside(own, () => session.disconnect?.(role));
  }
}

function storedServerId(store: PipelineStore, runtime: Runtime): number {
  const serverId = store.record.serverId ?? FIRST_SERVER_ID + Math.floor(runtime.random() * 2 ** 30);
  if (store.record.serverId === null) store.update({ serverId });
  return serverId;
}
