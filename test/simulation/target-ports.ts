import assert from 'node:assert';
import { keyOf } from '../../src/model/key.ts';
import type { Catalog, TableEditor } from '../../src/ports/catalog.ts';
import type { Sink, SinkWriter, Write } from '../../src/ports/sink.ts';
import { LEASE_S } from '../../src/ports/target.ts';
import type { RecordNote, TargetRecord } from '../../src/ports/target-record.ts';
import { columnNames, tableWith } from './catalog-ports.ts';
import { type Network, simulatedFault } from './network.ts';
import type { Ddl, Source } from './source.ts';
import { type Cells, cellsAt, cellsFrom, Draft, holderOf, idOf } from './tables.ts';
import { REJECTED_NOTE, type RowWrite, STAMP, type Target } from './target.ts';

const offered = ({ shape, row }: Write): Cells => cellsFrom(columnNames(shape), row);

/** Follows the MySQL sink step by step, so that it refuses what that refuses. */
export class SinkPort implements Sink {
  readonly record: TargetRecord;
  readonly insertBytes: number | undefined;
  readonly #network: Network;
  readonly #target: Target;
  readonly #catalog: Catalog;
  readonly #holder: string;
  readonly #guardsByStamp: boolean;
  #epoch = -1;
  /** The boot of the target that the lease's connection belongs to; null once that connection is lost. */
  #witness: number | null = null;

  /** The clocks of merged sources cannot be compared, so their stamps guard nothing. */
  constructor(
    network: Network,
    target: Target,
    catalog: Catalog,
    record: TargetRecord,
    guardsByStamp = network.world.plan.sources === 1,
  ) {
    this.#guardsByStamp = guardsByStamp;
    this.record = record;
    if (network.world.plan.copiesInBulk) this.insertBytes = network.world.random('inserts').pick([1, 1, 16]);
    this.#holder = record.claimant.id;
    this.#network = network;
    this.#target = target;
    this.#catalog = catalog;
  }

  lastWriter() {
    return this.#network.call(this.#target.name, 'lastWriter', () => {
      this.#refuseIfHeld();
      const { lease } = this.#target;
      return !lease ? 'none' : lease.holder === this.#holder ? 'this' : 'another';
    });
  }

  acquire(savedReceipt: number) {
    const target = this.#target;
    return this.#network.call(this.#target.name, 'acquire', () => {
      const { epoch, receipt } = target.lease ?? { epoch: 0, receipt: 0 };
      if (receipt < savedReceipt) throw simulatedFault('gap', 'target_went_back');
      this.#refuseIfHeld();
      this.#epoch = epoch + 1;
      this.#witness = target.boots;
      target.setLease({ holder: this.#holder, epoch: this.#epoch, receipt, endsAtMs: this.#renewedEndMs });
      target.brokeItsWord = false;
    });
  }

  async confirm(note?: RecordNote) {
    const target = this.#target;
    try {
      return await this.#network.call(this.#target.name, 'confirm', () => {
        if (this.#witness !== target.boots) return null;
        this.fence();
        const receipt = target.lease.receipt + 1;
        target.setLease({ ...target.lease, receipt, endsAtMs: this.#renewedEndMs }, note ? [note] : []);
        return receipt;
      });
    } catch (error) {
      // A lock wait leaves the connection open.
      if (this.#network.process.random.chance(0.7)) this.#witness = null;
      throw error;
    }
  }

  release() {
    return this.#network.call(this.#target.name, 'release', () => {
      const { lease } = this.#target;
      if (lease?.epoch === this.#epoch) this.#target.setLease({ ...lease, endsAtMs: this.#network.world.clock.nowMs });
    });
  }

  highestStamp(tables: readonly string[]) {
    return this.#network.call(this.#target.name, 'highestStamp', () => {
      const rows = tables.flatMap((table) => [...(this.#target.tables.get(table)?.rows.values() ?? [])]);
      return Math.max(0, ...rows.map((row) => Number(row[STAMP] ?? 0)));
    });
  }

  writer(): SinkWriter {
    let isBusy = false;
    const alone = <T>(work: Promise<T>) => {
      if (isBusy) this.#network.world.fail('port contract', "A lane's connection got a call while it ran another.");
      isBusy = true;
      return work.finally(() => {
        isBusy = false;
      });
    };
    const commit = this.#commit.bind(this);
    return {
      write: (writes) => alone(commit('write', writes)),
      insert({ shape, rows, version }) {
        const writes = rows.unpack().map((row) => ({ shape, key: keyOf(shape, row), row, version, streamed: false }));
        return alone(commit('insert', writes)).then(() => true);
      },
      exchange: (writes) => alone(commit('exchange', writes)),
      holders: (writes) =>
        alone(
          this.#network.call(this.#target.name, 'holders', () =>
            writes.map((write) => {
              const table = tableWith(this.#target.tables, write.shape.name, []);
              const holder = write.row && holderOf(table, offered(write));
              return holder ? [cellsAt(holder, table.design.key)] : [];
            }),
          ),
        ),
    };
  }

  fence(): void {
    const epoch = this.#target.lease?.epoch ?? 0;
    if (epoch < this.#epoch) throw simulatedFault('gap', 'target_went_back');
    if (epoch > this.#epoch) throw simulatedFault('fatal', 'lease_lost');
  }

  get #isLive(): boolean {
    return this.#network.world.clock.nowMs < (this.#target.lease?.endsAtMs ?? 0);
  }

  get #renewedEndMs(): number {
    return this.#network.world.clock.nowMs + LEASE_S * 1000;
  }

  #refuseIfHeld(): void {
    if (this.#isLive && this.#target.lease.holder !== this.#holder) throw simulatedFault('transient', 'lease_held');
  }

  #commit(call: 'write' | 'insert' | 'exchange', writes: readonly Write[]): Promise<void> {
    const described = this.#catalog.tables;
    const commit = () => {
      const ids = new Set(writes.map(({ shape, key }) => `${shape.name} ${key}`));
      assert(ids.size === writes.length, 'a call holds two writes for one key');
      const draft = new Draft(this.#target.tables);
      const done = [...Map.groupBy(writes, ({ shape }) => shape)].flatMap(([shape, some]) => {
        const known = described.get(shape.name);
        if (!known) throw simulatedFault('schema', 'schema_changed');
        const { rows, lacksIndex } = tableWith(draft.tables, shape.name, []);
        if (call === 'insert' && some.some(({ key }) => rows.has(key.join('/'))))
          throw simulatedFault('clash', 'unique_clash');
        if (lacksIndex && !this.#target.brokeItsWord && some.some(({ streamed }) => streamed))
          this.#network.world.fail('keeps its indexes', `The stream writes ${shape.name}, which lacks its index.`);
        const common = columnNames(shape).filter((name) => columnNames(known).includes(name));
        return this.#writeTable(draft, some, common, call === 'exchange');
      });
      this.fence();
      if (!this.#isLive) throw simulatedFault('transient', 'lease_lapsed');
      this.#target.commit(draft.tables, done);
    };
    return this.#network.call(this.#target.name, call, commit, { outlivesSender: true });
  }

  #writeTable(draft: Draft, all: readonly Write[], common: string[], exchanges: boolean): RowWrite[] {
    const { stamps } = this.#network.world.plan;
    const table = all[0].shape.name;
    const { design, rows: stored } = tableWith(draft.tables, table, common);
    const before = new Map(stored);
    const isOutdated = ({ key, streamed, version }: Write) =>
      this.#guardsByStamp && streamed && version < Number(before.get(key.join('/'))?.[STAMP] ?? 0);
    const writes = all.filter((write) => !isOutdated(write));
    const holders = exchanges
      ? writes.map((write) => write.row && holderOf(draft.tables.get(table), offered(write)))
      : [];
    const inTheWay = holders.filter(Boolean).map((holder) => idOf(design, holder));
    // A row in the way is removed and inserted anew.
    const moved = writes.filter(({ key, row }) => row && inTheWay.includes(key.join('/')));
    for (const { key } of moved) draft.put(table, key.join('/'), null);
    const others = writes.filter((write) => !moved.includes(write));
    return [...others.filter(({ row }) => !row), ...others.filter(({ row }) => row), ...moved].map((write) => {
      const id = write.key.join('/');
      const stamp = stamps ? { [STAMP]: String(write.version) } : {};
      const changed = !exchanges && before.has(id) && write.changed?.map((at) => write.shape.columns[at].name);
      const names = changed ? common.filter((name) => changed.includes(name)) : common;
      const row = write.row && { ...before.get(id), ...cellsFrom(names, cellsAt(offered(write), names)), ...stamp };
      if (row?.note?.startsWith(REJECTED_NOTE)) throw simulatedFault('row', 'row_rejected');
      if (row && holderOf(draft.tables.get(table), row)) throw simulatedFault('clash', 'unique_clash');
      draft.put(table, id, row);
      return { table, id, row, author: write.streamed ? 'stream' : 'read' };
    });
  }
}

export function editorPort(network: Network, source: Source, target: Target, sink: SinkPort): TableEditor {
  const change = (what: string, table: string, work: (draft: Draft) => void) =>
    network.call(target.name, what, () => {
      sink.fence();
      const draft = new Draft(target.tables);
      work(draft);
      network.world.trace?.(target.name, `${what} ${table}`);
      const gone = [...(target.tables.get(table)?.rows.keys() ?? [])].filter(
        (id) => !draft.tables.get(table).rows.has(id),
      );
      target.commit(
        draft.tables,
        gone.map((id) => ({ table, id, row: null, author: what === 'rebuild' ? what : 'truncate' })),
      );
    });
  const build = async (what: 'create' | 'rebuild', table: string) => {
    const wanted = await network.call(source.name, 'definition', () => source.shownAt(source.visible).get(table));
    if (!wanted) return false;
    await change(what, table, ({ tables }) => {
      const present = tables.get(table);
      if (present && (what === 'create' || String(present.columns) === String(wanted.columns))) return;
      tables.set(table, { ...wanted, rows: new Map() });
    });
    return true;
  };
  const unused = () => Promise.reject(new Error('No simulated statement creates or drops a table.'));
  const setIndex = (what: string, table: string, lacksIndex: boolean) =>
    change(what, table, ({ tables }) => {
      if (target.brokeItsWord) throw simulatedFault('gap', 'target_went_back');
      tables.set(table, { ...tableWith(tables, table, []), lacksIndex });
    });
  const indexes: Pick<TableEditor, 'dropIndexes' | 'addIndexes'> = {
    async dropIndexes(table, _, note) {
      if (target.tables.get(table)?.rows.size !== 0) return;
      await note(['plain']);
      await setIndex('drop index', table, true);
    },
    addIndexes: (table) => setIndex('add index', table, false),
  };
  return {
    ...(network.world.plan.copiesInBulk && indexes),
    create: (table) => build('create', table),
    rebuild: async (table) => void (await build('rebuild', table)),
    truncate: (table) =>
      change('truncate', table, ({ tables }) =>
        tables.set(table, { ...tableWith(tables, table, []), rows: new Map() }),
      ),
    replay({ script }) {
      const { table, column, fill }: Extract<Ddl, { is: 'add column' }> = JSON.parse(script);
      return change('alter', table, (draft) => {
        if (tableWith(draft.tables, table, []).columns.includes(column))
          throw simulatedFault('fatal', 'duplicate_column');
        draft.addColumn(table, column, () => fill ?? '0');
      });
    },
    complete: unused,
    drop: unused,
    mirrorDefaults: () => network.call(target.name, 'mirrorDefaults', () => {}),
    mirrorViews: () => network.call(target.name, 'mirrorViews', () => ({ views: [], failures: [] })),
  };
}
