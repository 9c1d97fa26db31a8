import type { Source } from './source.ts';
import { type Cells, cellsAt, cellsFrom, Draft, type Effect, holderOf, idOf } from './tables.ts';
import type { RowWrite, Target } from './target.ts';
import type { World } from './world.ts';

/**
 * A second writer that knows nothing of Tandem, its lease or its stamps. It gives each row every state that it had on
 * the source, in order, and pushes out whichever row holds a unique value that it needs.
 */
export class OldTool {
  readonly #world: World;
  readonly #source: Source;
  readonly #target: Target;
  #position = 0;

  constructor(world: World, source: Source, target: Target) {
    this.#world = world;
    this.#source = source;
    this.#target = target;
    const copied = [...source.tablesAt(0)].filter(([name]) => world.plan.copied.includes(name));
    target.commit(new Map(copied.map(([name, table]) => [name, { ...table, rows: new Map() }])), []);
    this.#replay(0);
  }

  get isBehind(): boolean {
    return this.#position < this.#source.head;
  }

  async run(): Promise<never> {
    const random = this.#world.random('old tool');
    const usualMs = random.pick([0.1, 10, 100]);
    for (;;) {
      if (!this.isBehind) await new Promise<void>((resolve) => this.#source.onNextCommit(resolve));
      await this.#world.clock.sleep(random.delayMs(usualMs));
      this.#replay(++this.#position);
    }
  }

  #replay(position: number): void {
    const draft = new Draft(this.#target.tables);
    const effects = this.#source.log[position].effects.filter(({ table }) => draft.tables.has(table));
    const writes = effects.flatMap((effect) => apply(draft, effect));
    this.#target.commit(draft.tables, writes);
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
