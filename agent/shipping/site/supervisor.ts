import { Fault } from '../../../src/change/fault.ts';
import { listNames } from '../../../src/change/list-names.ts';
import type { Runtime } from '../../../src/change/runtime.ts';
import { type Selection, selectTables } from '../../../src/change/selection.ts';
import { Scope } from '../../../src/change/waiting.ts';
import type { Problem } from '../../../src/replicate/status.ts';
import {
  type Bookmark,
  cursorAt,
  formatBookmark,
  logSequence,
  parseBookmark,
  startOfRound,
} from '../../../src/shipping/position.ts';
import { DerivedStore } from '../../../src/state/derived-store.ts';
import type { State } from '../../../src/state/state.ts';
import type { CopyConfig } from '../../config/config.ts';
import type { ShippedChanges } from '../../config/shipped-changes-schema.ts';
import type { HashReport } from '../../control/api/shipping.ts';
import type { PipelineStatus } from '../../control/api.ts';
import type { ShardSupervisor } from '../../pipeline/shard-supervisor.ts';
import { Supervisor } from '../../pipeline/supervisor.ts';
import { feedName, type ShippedOrigin } from '../origin.ts';
import { siteRecordOf } from './records.ts';
import { Site } from './site.ts';

const LOOK_EVERY_MS = 25;

function incompleteOf(tables: readonly string[], pipeline: string): Problem[] {
  const message = `The site passed over these tables before \`tables\` took them in: ${listNames(tables)}.`;
  const next = `Run \`tandem resync ${pipeline}\`.`;
  return tables.length > 0 ? [{ code: 'tables_incomplete', message, next }] : [];
}

function mismatchOf(report: HashReport | null, pipeline: string): Problem[] {
  const tables = report?.others.filter(({ verdict }) => verdict === 'mismatch').map(({ table }) => table) ?? [];
  if (tables.length === 0) return [];
  return [
    {
      code: 'hash_mismatch',
      message: `These tables differ from the source's: ${listNames(tables)}.`,
      next: `Replay any parked rows first. Otherwise \`tandem resync ${pipeline}\` copies the tables again. This shows until the next hashes, which \`tandem feed hash\` orders on the server.`,
    },
  ];
}

/** A pipeline that imports a feed. Its download goes on while the import is paused, retrying or stopped. */
export class SiteSupervisor extends Supervisor {
  readonly #site: Site;
  readonly #shard: ShardSupervisor;
  readonly #origin: ShippedOrigin;
  readonly #runtime: Runtime;
  readonly #selection: Selection;
  readonly #stop = new AbortController();
  readonly #downloaded: Promise<void>;

  constructor(config: CopyConfig, given: ShippedChanges, state: State, runtime: Runtime) {
    super(config, state, runtime);
    this.#runtime = runtime;
    this.#selection = selectTables(config.settings);
    this.#shard = this.shards[0] as ShardSupervisor;
    this.#origin = this.origin as ShippedOrigin;
    this.#site = this.#origin.site = new Site(given, config.settings.name, state, runtime);
    this.#downloaded = this.#site.download(cursorAt(this.#saved ?? startOfRound(0, 0)), this.#stop.signal);
  }

  override status(): PipelineStatus {
    const status = super.status();
    const saved = this.#saved;
    const { report, ordered, skipped } = siteRecordOf(this.#shard.store).value;
    const imported = saved && saved.round >= ordered.round ? logSequence(saved) : null;
    const table = this.#origin.log?.importer.copying ?? null;
    const total = saved?.round === ordered.round ? saved.tables : 0;
    const copying = {
      table,
      tables_done: Math.min(total, Math.max(0, (saved?.after?.sequence ?? 0) - 1)),
      tables_total: total,
    };
    const problems = this.#site.problems().filter(({ code }) => code !== status.problem?.code);
    const incomplete = skipped.filter((name) => this.#selection.rulesFor(name));
    const inSnapshot = <Part extends Pick<PipelineStatus, 'state' | 'lag_ms'>>(part: Part): Part =>
      imported === null ? { ...part, state: part.state === 'streaming' ? 'copying' : part.state, lag_ms: null } : part;
    return {
      ...inSnapshot(status),
      shards: status.shards.map(inSnapshot),
      notices: [
        ...status.notices,
        ...problems,
        ...incompleteOf(incomplete, status.name),
        ...mismatchOf(report, status.name),
      ],
      receiving: { ...this.#site.status(), imported, copying: imported === null ? copying : null, hashes: report },
    };
  }

  /** An agent that only imports waits for what its folder holds. */
  override async wait(signal: AbortSignal): Promise<void> {
    using waiting = new Scope(signal, this.#stop.signal);
    const { store } = this.#shard;
    let tip: number | null = null;
    if (this.#site.given.mode !== 'import') {
      this.#site.flushFeed(waiting.signal).then(
        (sequence) => (tip = sequence),
        (error) => waiting.abort(error),
      );
    }
    const hasReached = async () => {
      const mark = this.#origin.log?.reached;
      const sequence = mark && mark.round >= siteRecordOf(store).value.ordered.round ? logSequence(mark) : null;
      if (!mark || sequence === null) return false;
      if (this.#site.given.mode !== 'import')
        return tip !== null && sequence >= tip && this.#site.trouble?.kind !== 'gap';
      return !(await this.#site.inbox.hasAfter(mark.after)) && !(await this.#site.obstacleAfter(mark));
    };
    for (;;) {
      // It throws why the pipeline has stopped.
      if (this.#shard.status().state === 'stopped') await super.wait(waiting.signal);
      const log = this.#origin.log;
      if (await hasReached()) {
        const mark = log?.reached as Bookmark;
        await super.wait(waiting.signal);
        // A run that began meanwhile has started from its checkpoint.
        if (store.record.checkpoint !== null && log?.covers(store.record.checkpoint, formatBookmark(mark))) return;
      }
      await this.#runtime.sleep(LOOK_EVERY_MS, waiting.signal);
    }
  }

  /** Starts another round with a snapshot, which is written over the tables in place. */
  override async resync(table: string | null): Promise<void> {
    const { store } = this.#shard;
    const site = this.#site;
    if (table !== null) {
      throw new Fault({
        kind: 'fatal',
        code: 'no_source',
        message: 'A site cannot copy one table alone, as its tables must all be at one position of the feed.',
        next: `Leave out --table. Or run \`tandem feed recopy ${site.given.feed} --table TABLE\` on the server.`,
      });
    }
    const saved = this.#saved;
    const record = siteRecordOf(store);
    const round = Math.max(saved?.round ?? 0, record.value.ordered.round) + 1;
    const isSameFeed = store.record.sourceName === feedName(site.given);
    // With no checkpoint, nobody knows how new the rows are.
    const sinceMs = saved && isSameFeed ? saved.madeMs : site.downloader?.heard ? site.serverNowMs : 0;
    record.update({ ordered: { round, sinceMs }, hashed: null });
    if (this.#shard.status().state !== 'stopped') return;
    store.update({
      sourceName: feedName(site.given),
      checkpoint: formatBookmark(startOfRound(round, sinceMs)),
      receipt: 0,
      countedUnder: '',
      version: Math.max(store.record.version, new DerivedStore(store).begunTo),
    });
    await this.#shard.resume();
  }

  override async stop(): Promise<void> {
    await super.stop().finally(() => this.#stop.abort());
    await this.#downloaded;
  }

  /** Null too for a checkpoint of another kind of source. */
  get #saved(): Bookmark | null {
    const { checkpoint, sourceName } = this.#shard.store.record;
    return checkpoint !== null && sourceName?.startsWith('feed ') ? parseBookmark(checkpoint) : null;
  }
}
