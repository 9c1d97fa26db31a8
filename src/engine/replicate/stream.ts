import { type LogBatch, type SchemaChange, tablesOf } from '../../model/change.ts';
import { LEASE_TABLE } from '../../model/settings.ts';
import type { Wants } from '../../ports/change-log.ts';
import type { RowStore } from '../../ports/row-store.ts';
import { isRemoval } from '../../ports/sink.ts';
import type { QueuedWrite } from '../core/queued-write.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { PRUNE_AND_COPY } from '../core/tables.ts';
import type { Cascades } from '../refresh/cascades.ts';
import { type DeleteEvidence, Visibility } from '../refresh/evidence.ts';
import { dispatch } from './dispatch.ts';
import type { SchemaChanges } from './schema-changes.ts';

interface StreamParts
  extends Pick<
    RunDeps,
    | 'store'
    | 'tables'
    | 'discovery'
    | 'foreignKeys'
    | 'settings'
    | 'parking'
    | 'lock'
    | 'ports'
    | 'router'
    | 'watches'
    | 'lanes'
    | 'progress'
    | 'checkpoints'
    | 'retries'
    | 'runtime'
  > {
  readonly schemaChanges: SchemaChanges;
  readonly cascades: Cascades;
  readonly evidence: DeleteEvidence;
  readonly visibility: Visibility;
  /** Called with each batch before any of it is written. */
  readonly onBatch: (batch: LogBatch) => void;
}

/** Changes that are this old when they are read are part of a backlog. */
const BACKLOG_MS = 1000;

/** Feeds the lanes from the log, and reconnects where it left off. */
export class Stream {
  readonly #parts: StreamParts;
  /** Tables that discovery has been asked to add since the last schema change. */
  readonly #discovered = new Set<string>();

  constructor(parts: StreamParts) {
    this.#parts = parts;
  }

  run(signal: AbortSignal): Promise<void> {
    const { ports, progress, retries, foreignKeys, tables, lanes, checkpoints, discovery, visibility } = this.#parts;
    const wants: Wants = (table, isElsewhere) =>
      (!isElsewhere && (table === LEASE_TABLE || tables.isWritable(table) || this.#isSelected(table))) ||
      foreignKeys.from(table).length > 0;
    return retries.run(signal, async (recovered) => {
      if (!progress.dispatched) throw new Error('the stream has no position to start from');
      let { position, version } = progress.dispatched;
      for await (const batch of ports.source.log.read(position, wants, signal)) {
        progress.hear(batch);
        // A source that is another pipeline's target logs its claims before their rows, so a loop is seen in time.
        if (discovery.claims?.isTouchedBy(batch.changes)) {
          await visibility.wait(signal);
          await discovery.run();
        }
        lanes.isBehind = (batch.ageMs > BACKLOG_MS || !batch.resumable) && !batch.schemaChange;
        if (batch.schemaChange || batch.unloggedRows) await this.#followUnlogged(batch, signal);
        version = await this.#submit(batch, version, signal);
        if (batch.schemaChange) await checkpoints.save();
        recovered();
        await lanes.room(signal);
      }
    });
  }

  async #submit(batch: LogBatch, lastVersion: number, signal: AbortSignal): Promise<number> {
    const { router, watches, onBatch, tables, cascades, evidence, lanes, progress, discovery, store } = this.#parts;
    const own = batch.changes.filter(({ shape }) => !shape.isElsewhere);
    let dispatched = dispatch(own, lastVersion, tables, this.#isSelected);
    const unknown = new Set(
      [...dispatched.missed].filter((table) => !store.tables.has(table) && !this.#discovered.has(table)),
    );
    if (unknown.size > 0) {
      await discovery.run((table) => unknown.has(table));
      for (const table of unknown) this.#discovered.add(table);
      dispatched = dispatch(own, lastVersion, tables, this.#isSelected);
    }
    const { version, missed } = dispatched;
    const writes = await router.filter(await this.#parentsOf(dispatched.writes, batch, signal), dispatched.writes);
    watches.noteChanges(batch.changes);
    onBatch(batch);
    for (const table of missed) tables.missed(table);
    evidence.noteChanges(batch.changes, missed);
    cascades.noteChanges(batch.changes, batch.position);
    cascades.noteWrites(writes);
    lanes.noteRead(batch.changes.reduce((bytes, { encoded }) => bytes + (encoded?.heldBytes ?? 0), 0));
    progress.track(batch, version, writes.length > 0 ? lanes.submit(writes) : null);
    return version;
  }

  /**
   * Returns the reader for the writes' parent rows, once it shows them at least as new as the batch. With merged
   * sources only the batch's own member is read, as another may be down. A row whose parent is not there is refreshed
   * from all.
   */
  async #parentsOf(
    writes: readonly QueuedWrite[],
    { merged }: LogBatch,
    signal: AbortSignal,
  ): Promise<Pick<RowStore, 'read'>> {
    const { router, visibility, ports, runtime } = this.#parts;
    const routed = new Set<string>();
    for (const write of writes) if (write.shape.routing.length > 0 && !isRemoval(write)) routed.add(write.shape.name);
    const parents = [...routed].flatMap((table) => router.ruleFor(table)?.parent?.table ?? []);
    if (parents.length === 0) return ports.source.rows;
    const member = merged && ports.source.members[merged.member];
    const isOwn = member && parents.every((table) => member.catalog.tables.has(table));
    await (isOwn ? new Visibility(member.log, runtime, () => merged.position) : visibility).wait(signal);
    return isOwn ? member.rows : ports.source.rows;
  }

  /** Follows DDL and unlogged writes, which have no row events, once every earlier change is written. */
  async #followUnlogged(batch: LogBatch, signal: AbortSignal): Promise<void> {
    const { progress, schemaChanges, store, tables, watches, foreignKeys, evidence, checkpoints } = this.#parts;
    const { log } = this.#parts.runtime;
    watches.touchAll();
    await progress.drained(signal);
    if (batch.unloggedRows) {
      const named = batch.unloggedTables?.flatMap((table) => [table, ...foreignKeys.descendants(table)]);
      log.warn({ code: 'rows_unlogged' }, `${batch.unloggedRows} Tandem backfills ${named ? 'that' : 'every table'}.`);
      // Such statements can keep coming, so a running backfill is not started over.
      for (const table of new Set(named ?? store.tables.keys())) tables.levelAgain(table, PRUNE_AND_COPY);
    }
    if (batch.schemaChange) {
      evidence.noteSchemaChange(batch.schemaChange);
      await schemaChanges.follow(batch.schemaChange, batch.position, signal);
      await this.#retryRejected(batch.schemaChange);
      // A failover can lose a statement as it can a row, and no lane has counted it, so ask the target to confirm.
      await checkpoints.saveAfterWrites(() => {});
    }
    this.#discovered.clear();
  }

  /**
   * A refresh reads ahead of the stream, so it can find a value that only a later definition allows, such as a new ENUM
   * label. This retries the rejected rows once the mirror has that definition.
   */
  async #retryRejected({ effects }: SchemaChange): Promise<void> {
    const { settings, tables, parking, cascades, lock } = this.#parts;
    if (settings.schema !== 'mirror') return;
    // The lock waits for refreshes that were refused under the old definition, and have not parked their rows yet.
    await lock.exclusive(async () => {
      for (const table of new Set(effects.flatMap(tablesOf))) {
        const shape = tables.current(table);
        if (shape) for (const keys of parking.rejectedKeys(table)) cascades.queueKeys(shape, keys, 'backfill');
      }
    });
  }

  readonly #isSelected = (table: string): boolean => this.#parts.discovery.selection.rulesFor(table) !== null;
}
