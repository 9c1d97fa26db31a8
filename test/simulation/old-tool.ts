import type { Source } from './source.ts';
import { type Cells, cellsAt, cellsFrom, Draft, type Effect, holderOf, idOf } from './tables.ts';
import type { RowWrite, Target } from './target.ts';
import { OLD_TOOL_LAG_MS } from './wiring.ts';
import type { World } from './world.ts';

/**
 * A second writer that knows nothing of Tandem, its lease or its stamps. It gives each row every state that it had on
 * its source, in order, and pushes out whichever row holds a unique value that it needs. As an IDEMPOTENT replica it
 * does that only for an insert, and skips an update whose row is missing or whose unique value is taken.
 */
export class OldTool {
  isRunning = true;
  readonly #world: World;
  readonly #source: Source;
  readonly #targets: readonly Target[];
  #position = 0;

  constructor(world: World, source: Source, targets: readonly Target[]) {
    this.#world = world;
    this.#source = source;
    this.#targets = targets;
  }

  get isBehind(): boolean {
    return this.isRunning && this.#position < this.#source.head;
  }

  async run(): Promise<never> {
    const { clock, plan } = this.#world;
    const source = this.#source;
    const random = this.#world.random(`old tool${source.member || ''}`);
    const usualMs = random.pick([0.1, 10, 100]);
    for (;;) {
      if (this.#position === source.head) await new Promise<void>((resolve) => source.onNextCommit(resolve));
      const leftMs = source.log[this.#position + 1].atMs + OLD_TOOL_LAG_MS / 2 - clock.nowMs;
      await clock.sleep(Math.min(random.delayMs(usualMs), plan.isWide ? Math.max(leftMs, 1) : Infinity));
      if (this.isRunning) this.#replay(++this.#position);
      else await clock.sleep(50);
    }
  }

  #replay(position: number): void {
    const { placement } = this.#world.plan;
    const { tables, effects } = this.#source.log[position];
    // Rows that take their shard from a parent move with it.
    const moves = [...placement.rules].flatMap(([table, { through }]) =>
      through && effects.some((effect) => effect.table === through.parent)
        ? [...tables.get(table).rows.values()].map((row) => ({ table, before: row, after: row }))
        : [],
    );
    for (const target of this.#targets) {
      const isHere = (table: string, row: Cells, among = tables) =>
        placement.of(among, table, row, target.shard) === 'here';
      const wasHere = ({ table, before }: Effect) => isHere(table, before, this.#source.tablesAt(position - 1));
      const draft = new Draft(target.tables);
      const writes = [...effects, ...moves.filter((move) => wasHere(move) !== isHere(move.table, move.after))]
        .filter(({ table }) => draft.tables.has(table))
        .map((effect) => (effect.after && !isHere(effect.table, effect.after) ? { ...effect, after: null } : effect))
        .flatMap((effect) => (this.#skips(draft, effect) ? [] : apply(draft, effect)));
      target.commit(draft.tables, writes);
    }
  }

  #skips(draft: Draft, { table, before, after }: Effect): boolean {
    if (!this.#world.has('idempotentReplica') || !before || !after) return false;
    const present = draft.tables.get(table);
    const [from, to] = [before, after].map((row) => idOf(present.design, row));
    const holder = holderOf(present, after);
    const clashes = (holder && idOf(present.design, holder) !== from) || (to !== from && present.rows.has(to));
    return !present.rows.has(from) || clashes;
  }
}

function apply(draft: Draft, { table, before, after }: Effect): RowWrite[] {
  const { design, columns, rows } = draft.tables.get(table);
  const writes: RowWrite[] = [];
  const put = (of: Cells, row: Cells | null) => {
    draft.put(table, idOf(design, of), row);
    writes.push({ table, id: idOf(design, of), row, author: 'old tool' });
  };
  if (before && (!after || idOf(design, before) !== idOf(design, after))) put(before, null);
  if (!after) return writes;
  const holder = holderOf(draft.tables.get(table), after);
  if (holder) put(holder, null);
  const common = columns.filter((name) => name in after);
  put(after, { ...rows.get(idOf(design, after)), ...cellsFrom(common, cellsAt(after, common)) });
  return writes;
}
