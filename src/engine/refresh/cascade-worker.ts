import type { Position } from '../../model/change.ts';
import { distinctKeys, type Key } from '../../model/key.ts';
import { columnIndex, findColumn, type KeyedShape, pick } from '../../model/table.ts';
import type { RowStore } from '../../ports/row-store.ts';
import { abortable, chunks } from '../../runtime/waiting.ts';
import type { OtherShards } from '../../state/other-shards.ts';
import type { CascadeRecord } from '../../state/records.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { lowerCased } from '../core/table-fit.ts';
import { columnSignature, TUPLES_PER_RECORD } from './cascade-records.ts';
import type { Cascades } from './cascades.ts';
import type { Visibility } from './evidence.ts';
import type { RefreshKeys } from './refresh-keys.ts';

interface CascadeWorkerDeps
  extends Pick<
    RunDeps,
    'foreignKeys' | 'store' | 'tables' | 'ports' | 'progress' | 'lanes' | 'checkpoints' | 'retries' | 'runtime'
  > {
  readonly cascades: Cascades;
  readonly visibility: Visibility;
  readonly refreshKeys: RefreshKeys;
  readonly otherShards: OtherShards;
}

const RECORDS_AT_ONCE = 200;
const PAGE_KEYS = 2000;
/** The share of a page that a search aims to fill. */
const PAGE_FILL = 0.75;
const MOST_ROUNDS = 16;
/** One for the cascade, one to recheck the rows that it could not explain, and one for the rows that those blocked. */
const FEWEST_ROUNDS = 3;
const POLL_MS = 50;

/** Under traffic each batch queues a few tuples. This merges the records that differ only in their tuples. */
function merged(records: readonly CascadeRecord[]): CascadeRecord[] {
  const groups = Map.groupBy(records, (record) => JSON.stringify({ ...record, tuples: record.tuples.length > 0 }));
  return [...groups.values()].flatMap((group) => {
    const first = group[0] as CascadeRecord;
    const distinct = distinctKeys(group.flatMap(({ tuples }) => tuples));
    if (distinct.length === 0) return [first];
    // A list of single values is searched far more cheaply than a list of tuples.
    const size = first.areKeys || first.columns.length === 1 ? PAGE_KEYS : TUPLES_PER_RECORD;
    return [...chunks(distinct, size)].map((tuples) => ({ ...first, tuples }));
  });
}

/** Refreshes the dependents that `Cascades` queued, once every earlier change has been written. */
export class CascadeWorker {
  readonly #deps: CascadeWorkerDeps;
  /** Records that are taken together are retried together, so fewer are taken while connections keep breaking. */
  #recordsAtOnce = RECORDS_AT_ONCE;

  constructor(deps: CascadeWorkerDeps) {
    this.#deps = deps;
  }

  async run(signal: AbortSignal): Promise<never> {
    const { cascades, retries } = this.#deps;
    for (;;) {
      await cascades.queued.until(() => cascades.isPending, signal);
      await retries.run(signal, (recovered) => this.#round(recovered, signal));
    }
  }

  /** Waits for the cascades that are queued now, and for the deeper ones that they lead to, on any shard. */
  async settled(signal: AbortSignal): Promise<void> {
    const { cascades, store, foreignKeys, ports, progress, retries, otherShards, runtime } = this.#deps;
    const head = () =>
      abortable(
        retries.run(signal, () => ports.source.log.head()),
        signal,
      );
    const { spansShards } = cascades;
    if (spansShards) {
      const position = await head();
      while (!this.#othersHavePassed(position)) await runtime.sleep(POLL_MS, signal);
    }
    const queues = [store.cascades, ...(spansShards ? otherShards.queues : [])];
    const lastId = () => Math.max(...queues.map((queue) => queue.ids()?.last ?? 0));
    // Under traffic something is always queued, so the number of rounds is limited.
    for (let round = 0; round < (foreignKeys.hasRelays ? MOST_ROUNDS : FEWEST_ROUNDS); round++) {
      // If a middle row was inserted again, its old dependents are queued only when the stream reaches that insert.
      if (lastId() === 0 && foreignKeys.hasRelays) await progress.reached(await head(), signal);
      const last = lastId();
      if (last === 0) return;
      await cascades.queued.until(() => queues.every((queue) => (queue.ids()?.first ?? Infinity) > last), signal);
    }
  }

  /** Whether a cascade or a deferred change from before this position may have yet to reach the table. */
  isDue(table: string, position: Position): boolean {
    const { cascades, store, foreignKeys, ports, otherShards } = this.#deps;
    if (store.deferred.tables().some((one) => one.table === table || foreignKeys.descendants(one.table).has(table)))
      return true;
    if (store.cascadeIds() !== null && (ports.source.members.length > 1 || foreignKeys.isChild(table))) return true;
    if (!cascades.dependsOnOtherShards(table)) return false;
    return !this.#othersHavePassed(position) || otherShards.queues.some((queue) => queue.ids() !== null);
  }

  #othersHavePassed(position: Position): boolean {
    const { otherShards, ports } = this.#deps;
    return otherShards.checkpoints.every((saved) => saved !== null && ports.source.log.covers(saved, position));
  }

  async #round(recovered: () => void, signal: AbortSignal): Promise<void> {
    const { cascades, store, ports, progress, visibility, checkpoints } = this.#deps;
    const last = store.cascadeIds()?.last ?? 0;
    await progress.reached(await ports.source.log.head(), signal);
    // After a crash, older images of the dependents must not be replayed, because their middle rows will be gone.
    await checkpoints.save();
    await visibility.wait(signal);
    // A refresh that read its row before the cascade must finish before the target is searched.
    await this.#deps.lanes.pastPresentWork(signal);
    for (;;) {
      const due = store.cascades.upTo(last, this.#recordsAtOnce);
      if (due.length === 0) break;
      const taken = this.#recordsAtOnce;
      this.#recordsAtOnce = Math.ceil(due.length / 2);
      for (const cascade of merged(due.map(({ cascade }) => cascade))) await this.#follow(cascade, signal);
      this.#recordsAtOnce = Math.min(RECORDS_AT_ONCE, taken * 2);
      const doneId = due.at(-1)?.id ?? 0;
      const head = await ports.source.log.head();
      await checkpoints.saveAfterWrites(() => {
        store.cascades.finish(doneId);
        // The rows were read by table name. A swap that the stream has not reached may have given it to another table.
        for (const child of new Set(due.map(({ cascade }) => cascade.child)))
          if (store.tables.has(child)) store.updateTable(child, { copiedAt: head });
      });
      recovered();
    }
    cascades.noteDone(last);
  }

  async #follow(cascade: CascadeRecord, signal: AbortSignal): Promise<void> {
    const { tables, cascades, ports, refreshKeys } = this.#deps;
    const { child, columns } = cascade;
    const shape = tables.current(child);
    if (shape && cascade.areKeys && columnSignature(columns) === columnSignature(pick(shape.columns, shape.key))) {
      await refreshKeys(shape, cascade.tuples, { reason: cascade.reason ?? 'logged', mark: false }, signal);
      return;
    }
    const searchable = shape !== null && columns.every(({ name }) => this.#comparesAlike(child, name));
    const mayHide = !searchable || this.#mayLoseShard(cascade, shape);
    if (mayHide || cascades.isBlind(cascade)) cascades.reconcileTables(cascade, mayHide);
    if (!searchable || cascade.tuples.length === 0) return;
    const sources = ports.source.members.filter(({ catalog }) => catalog.tables.has(child)).map(({ rows }) => rows);
    for (const side of [ports.target.rows, ...sources]) await this.#refreshMatches(cascade, shape, side, signal);
  }

  /**
   * Refreshes the rows that have the cascade's values on one side. Each page sorts all that is left of its search, so
   * many values are searched at once only while their rows fit in a page.
   */
  async #refreshMatches(cascade: CascadeRecord, shape: KeyedShape, side: RowStore, signal: AbortSignal): Promise<void> {
    const { tables, ports, visibility, refreshKeys } = this.#deps;
    for (let done = 0, count = TUPLES_PER_RECORD; done < cascade.tuples.length; ) {
      const match = { columns: cascade.columns, tuples: cascade.tuples.slice(done, done + count) };
      let found = 0;
      let after: Key | null = null;
      do {
        const keys: Key[] = await side.keysAfter(shape, after, PAGE_KEYS, match);
        if (side === ports.target.rows && keys.length > 0 && tables.stageOf(shape.name) === 'shadow')
          await visibility.waitForOldTool(ports.source.log, signal);
        if (cascade.updateLevels > 0 && keys.length > 0) await this.#passOn(cascade, shape, side, keys);
        await refreshKeys(shape, keys, { reason: 'cascade', mark: false }, signal);
        found += keys.length;
        after = keys[PAGE_KEYS - 1] ?? null;
      } while (after);
      done += count;
      count = Math.ceil((count * PAGE_FILL * PAGE_KEYS) / (found + 1));
    }
  }

  /** Whether a search of the target by this column finds all the rows that the source's foreign key reached. */
  #comparesAlike(table: string, name: string): boolean {
    const { store, ports } = this.#deps;
    const schemas = [...ports.source.members, ports.target].flatMap(({ catalog }) => catalog.tables.get(table) ?? []);
    const collations = new Set(schemas.map((schema) => findColumn(schema, name)?.collation));
    return collations.size === 1 && store.tables.get(table)?.columns.includes(name.toLowerCase()) === true;
  }

  /**
   * Whether the cascade may leave a row with no shard, by SET NULL or because a parent's value becomes NULL. Neither
   * side then shows the old value if the row was between two shards, or if an old tool has removed it.
   */
  #mayLoseShard({ child, columns, updateLevels }: CascadeRecord, shape: KeyedShape): boolean {
    const { tables, foreignKeys } = this.#deps;
    const routes = (name: string) => shape.routing.includes(columnIndex(shape, name));
    const nulling = foreignKeys.into(child).filter((key) => key.nullsOnDelete || key.nullsOnUpdate);
    if (!columns.some(({ name }) => routes(name))) return false;
    if (nulling.some((key) => key.columns.some(routes))) return true;
    return (updateLevels > 0 || nulling.length > 0) && tables.stageOf(child) === 'shadow';
  }

  /** Queues the next level of an update, where other tables refer to the columns that it changed. */
  async #passOn(cascade: CascadeRecord, shape: KeyedShape, side: RowStore, keys: readonly Key[]): Promise<void> {
    const { foreignKeys, cascades } = this.#deps;
    const changed = lowerCased(cascade.columns.map(({ name }) => name));
    const onward = foreignKeys
      .from(shape.name)
      .filter(({ actsOnUpdate, child }) => actsOnUpdate && child !== shape.name)
      .filter(({ parentColumns }) => lowerCased(parentColumns).some((name) => changed.includes(name)));
    if (onward.length === 0) return;
    const narrow = cascades.referencedShape(shape);
    cascades.noteRows(narrow, await side.read(narrow, keys), cascade.updateLevels - 1, onward);
  }
}
