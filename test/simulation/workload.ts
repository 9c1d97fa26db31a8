import type { Random } from './random.ts';
import { type Ddl, type Source, type Transaction, valueFor } from './source.ts';
import { runStatement } from './statements.ts';
import { type Cells, cellsAt, cellsFrom, Draft, type Effect, type Table, type Tables } from './tables.ts';
import { REJECTED_NOTE } from './target.ts';
import type { World } from './world.ts';

type Work = { tables: Tables; effects: Effect[]; logged: Effect[] };

const ACTIONS = ['insert', 'family', 'touch', 'update', 'delete', 'replace', 'rekey', 'swap'];

/** The application: random statements on a few hot rows. Those that break a constraint are dropped. */
export class Workload {
  readonly #world: World;
  readonly #source: Source;
  readonly #random: Random;
  /** Each schedule has its own mix of statements, and its own busiest tables. */
  readonly #mix: { table: string; action: string }[];
  #notes = 0;

  constructor(world: World, source: Source) {
    this.#world = world;
    this.#source = source;
    this.#random = world.random(`workload${source.member || ''}`);
    const { designs, keys } = world.plan;
    const random = this.#random;
    const some = (table: string) =>
      Array.from({ length: random.between(1, 4) }, () => ({ table, action: random.pick(ACTIONS) }));
    const [top] = designs;
    const always = ['family', 'family', 'delete'].map((action) => ({ table: top.name, action }));
    this.#mix = [...always, ...some(top.name), ...designs.flatMap(({ name }) => some(name))];
    const tables = new Map(
      designs.map((design) => [design.name, { design, columns: design.columns, rows: new Map() }]),
    );
    const work = { tables, effects: [], logged: [] };
    for (const { name } of designs) for (let row = 0; row < keys * 2; row++) this.#act(work, name, 'insert');
    source.commit({ ...work, images: 'full', ddl: null }, 0);
  }

  /** Commits one burst, and returns once reads see all of it. */
  async run(onDdl: (ddl: Ddl) => void): Promise<void> {
    const { plan, clock } = this.#world;
    const [source, random] = [this.#source, this.#random];
    for (let count = 0; count < plan.transactions; count++) {
      await clock.sleep(random.fraction() * (random.chance(0.5) ? 2 : (4 * plan.busyMs) / plan.transactions));
      if (random.chance(0.02)) source.setClockBack(3000);
      if (this.#world.has('renamedTables') && random.chance(0.15)) await this.#renameAwayAndBack();
      const transaction = this.#ddl() ?? this.#transaction();
      if (transaction.ddl) onDdl(transaction.ddl);
      else if (transaction.effects.length === 0) continue;
      const isLate = this.#world.has('lateVisibility') && !transaction.ddl;
      source.commit(transaction, isLate ? random.delayMs(80) : 0);
    }
    while (source.visible < source.head) await clock.sleep(5);
  }

  commitAtOnce(transactions: number): void {
    for (let count = 0; count < transactions; count++) this.#source.commit(this.#transaction(), 0);
  }

  async #renameAwayAndBack(): Promise<void> {
    const [source, random] = [this.#source, this.#random];
    const table = random.pick(this.#world.plan.copied);
    const rename = (is: 'rename away' | 'rename back') =>
      source.commit(
        { tables: source.tablesAt(source.head), effects: [], logged: [], images: 'full', ddl: { is, table } },
        0,
      );
    rename('rename away');
    await this.#world.clock.sleep(random.delayMs(random.pick([1, 50])));
    if (source.log.at(-1).ddl?.is === 'rename away') rename('rename back');
  }

  #transaction(): Transaction {
    const [world, random] = [this.#world, this.#random];
    const work: Work = { tables: this.#source.tablesAt(this.#source.head), effects: [], logged: [] };
    const isLarge = world.has('largeTransactions') && random.chance(0.1);
    const statements = isLarge ? random.pick([10, 10, 10, 200]) : random.between(1, 3);
    for (let count = 0; count < statements; count++) {
      const { table, action } = random.pick(this.#mix);
      if (action === 'family') for (const { name } of world.plan.designs) this.#act(work, name, 'insert');
      else this.#act(work, table, action);
    }
    const minimal = world.has('partialImages') && random.chance(0.3);
    const none = world.has('unloggedRows') && random.chance(0.1);
    return { ...work, images: none ? 'none' : minimal ? 'minimal' : 'full', ddl: null };
  }

  #ddl(): Transaction | null {
    const [world, random] = [this.#world, this.#random];
    const draft = new Draft(this.#source.tablesAt(this.#source.head));
    const { design, rows, columns } = random.pick([...draft.tables.values()]);
    const table = design.name;
    // TRUNCATE is refused on a table that another refers to.
    const isParent = world.plan.designs.some(
      ({ name, references }) => name !== table && references.some(({ parent }) => parent === table),
    );
    let ddl: Ddl;
    if (world.has('truncates') && !isParent && random.chance(0.15)) {
      ddl = { is: 'truncate', table };
      for (const id of rows.keys()) draft.put(table, id, null);
    } else if (world.has('addedColumns') && random.chance(0.08)) {
      const fill = random.pick(['8', null]);
      ddl = { is: 'add column', table, column: `added${columns.length}`, fill };
      draft.addColumn(table, ddl.column, () => fill ?? `${++this.#notes}`);
    } else if (
      world.has('droppedPartitions') &&
      design.references.every(({ parent }) => parent !== table) &&
      random.chance(0.2)
    ) {
      ddl = { is: 'drop partition', table };
      // Only an empty partition of a parent, which would otherwise leave orphans.
      const bound = valueFor(isParent ? 0 : random.between(1, 3), 0);
      for (const id of rows.keys()) if (id < bound) draft.put(table, id, null);
    } else return null;
    const effects = [...rows]
      .map(([id, before]) => ({ table, before, after: draft.tables.get(table).rows.get(id) ?? null }))
      .filter(({ before, after }) => before !== after);
    return { tables: draft.tables, effects, logged: [], images: 'full', ddl };
  }

  #act(work: Work, name: string, action: string): void {
    const table = work.tables.get(name);
    const { key, unique } = table.design;
    const run = (before: Cells | null, after: Cells | null) => {
      const result = runStatement(work.tables, { table: name, before, after });
      if (!result) return false;
      work.tables = result.tables;
      work.effects.push(...result.effects);
      work.logged.push(result.effects[0]);
      return true;
    };
    const [row, other] = [this.#anyRow(table), this.#anyRow(table)];
    const fresh = this.#newRow(work.tables, table);
    const { note } = fresh;
    const keyOf = (from: Cells) => cellsFrom(key, cellsAt(from, key));
    if (action === 'insert' || !row) run(null, fresh);
    else if (action === 'delete') run(row, null);
    else if (action === 'update') run(row, { ...fresh, ...keyOf(row) });
    else if (action === 'rekey') run(row, { ...row, ...keyOf(fresh), note });
    else if (action === 'replace') run(row, null) && run(null, { ...row, note });
    else if (action === 'swap' && unique && row !== other) {
      const parked = { ...row, [unique]: null, note: this.#note() };
      if (run(row, parked) && run(other, { ...other, [unique]: row[unique], note: this.#note() }))
        run(parked, { ...row, [unique]: other[unique], note });
    } else run(row, { ...row, note });
  }

  #anyRow({ rows }: Table): Cells | undefined {
    return this.#random.pick([...rows.values()]);
  }

  #newRow(tables: Tables, { design, columns }: Table): Cells {
    const random = this.#random;
    // Keys share a lane unless they differ above their last three digits.
    const anyValue = () => valueFor(random.between(1, this.#world.plan.keys), this.#source.member);
    const row = Object.fromEntries(columns.map((name) => [name, anyValue()]));
    if (design.unique && random.chance(0.15)) row[design.unique] = null;
    for (const { columns: own, parent, parentColumns } of design.references) {
      const parents = [...tables.get(parent).rows.values()];
      const chosen = random.pick([undefined, ...Array(4).fill(parents.at(-1)), ...Array(3).fill(random.pick(parents))]);
      if (chosen || !design.key.includes(own[0]))
        Object.assign(row, cellsFrom(own, cellsAt(chosen ?? {}, parentColumns)));
    }
    return { ...row, note: this.#note() };
  }

  #note(): string {
    const isRejected = this.#world.has('rejectedRows') && this.#random.chance(0.1);
    return `${isRejected ? REJECTED_NOTE : ''}${++this.#notes}`;
  }
}
