import type { Random } from './random.ts';
import type { Shard } from './shard.ts';
import { type Source, valueFor } from './source.ts';
import { type Cells, cellsAt, cellsFrom, Draft, holderOf, idOf, type Tables } from './tables.ts';
import type { World } from './world.ts';

// The rows that reach the target by no doing of Tandem's or the old tool's.

/** The workload uses no count from here on. */
const FIRST_UNUSED = 7;

/** A row that the source never had. Its parent may be one that the source still has, another such row, or gone. */
function unknownRow(tables: Tables, table: string, member: number, note: string, random: Random): Cells | null {
  const { design } = tables.get(table);
  const unused = () => valueFor(random.between(FIRST_UNUSED, 9), member);
  const any = () => (random.chance(0.7) ? valueFor(random.between(1, 4), member) : unused());
  const row = cellsFrom(design.columns, design.columns.map(any));
  const links = design.references.map(({ columns, parent, parentColumns }) => {
    const chosen = random.chance(0.85) && random.pick([...tables.get(parent).rows.values()]);
    return chosen ? cellsFrom(columns, cellsAt(chosen, parentColumns)) : {};
  });
  const whole: Cells = Object.assign({}, row, ...links, { [design.key.at(-1)]: unused(), note });
  const isFree = !tables.get(table).rows.has(idOf(design, whole)) && !holderOf(tables.get(table), whole);
  return isFree ? whole : null;
}

/** A source's first rows, together with those that it had purged by then. Adds the latter to `history`. */
function withHistory(world: World, source: Source, history: Map<string, Cells[]>): Tables {
  const random = world.random(`history of ${source.name}`);
  const draft = new Draft(source.tablesAt(0));
  for (const design of world.has('history') ? world.plan.designs : []) {
    for (let count = random.between(0, 4); count > 0; count--) {
      const row = unknownRow(draft.tables, design.name, source.member, `old-${count}`, random);
      if (!row) continue;
      draft.put(design.name, idOf(design, row), row);
      history.get(design.name).push(row);
    }
  }
  return draft.tables;
}

/** Gives each shard the tables that another tool has filled. Adds the history in them to `history`, by table. */
export function fillTargets(world: World, shards: readonly Shard[], history: Map<string, Cells[]>): void {
  const { copied, placement } = world.plan;
  const databases = shards[0].sources.map((source) => withHistory(world, source, history));
  for (const shard of shards) {
    const { target } = shard;
    const tables = copied.map((name) => {
      const own = databases.flatMap((all) =>
        [...all.get(name).rows].filter(([, row]) => placement.of(all, name, row, target.shard) === 'here'),
      );
      return [name, { ...databases[0].get(name), rows: new Map(own) }] as const;
    });
    const writes = tables.flatMap(([table, { rows }]) =>
      [...rows].map(([id, row]) => ({ table, id, row, author: 'old tool' as const })),
    );
    target.commit(new Map(tables), writes);
    for (const { table, id, row } of writes)
      if (history.get(table).includes(row)) shard.noteStray(table, id, 'history');
  }
}

/** Alters, removes or adds one row of the target. A row with dependents is not removed, as its foreign keys would object. */
export function damage(shard: Shard, random: Random): void {
  const { world, target, saved } = shard;
  const table = random.pick(world.plan.copied);
  const [id, row] = random.pick([...target.tables.get(table).rows]) ?? [];
  if (!row || shard.stray(table, id) || saved.entryFor(table, id) || !shard.wanted(table, id)) return;
  const isParent = world.plan.designs.some(({ references }) => references.some(({ parent }) => parent === table));
  const note = `damaged-${Math.round(world.clock.nowMs)}`;
  const design = shard.design(table);
  const twin = {
    ...row,
    note,
    [design.key.at(-1)]: `${FIRST_UNUSED}10${id.at(-1)}`,
    ...(design.unique && { [design.unique]: null }),
  };
  const damaged = random.pick([{ ...row, note }, { ...row, note }, twin, ...(isParent ? [] : [null])]);
  const damagedId = damaged ? idOf(design, damaged) : id;
  target.put(table, damagedId, damaged);
  shard.noteStray(table, damagedId, 'damage');
}
