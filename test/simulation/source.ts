import { type Cells, type Effect, idOf, show, type Tables } from './tables.ts';
import type { World } from './world.ts';

export type Ddl =
  | { readonly is: 'truncate'; readonly table: string }
  /** Existing rows get `fill`, or each a value of its own when that is null. */
  | { readonly is: 'add column'; readonly table: string; readonly column: string; readonly fill: string | null };

export interface Transaction {
  /** The database once it has committed. */
  readonly tables: Tables;
  /** All that it did to rows, in order. */
  readonly effects: readonly Effect[];
  /** The effects that have a row event. */
  readonly logged: readonly Effect[];
  readonly images: 'full' | 'minimal' | 'none';
  readonly ddl: Ddl | null;
}

/** A row as one transaction left it, or had it for a moment. */
export interface RowState {
  readonly position: number;
  readonly row: Cells | null;
  readonly isCascade: boolean;
}

const EPOCH_US = 1_700_000_000_000_000;
const NEVER_EXISTED: RowState = { position: 0, row: null, isCascade: false };

/** The source server, with all its past. Position `n` is the end of `log[n]`; `log[0]` made the first rows. */
export class Source {
  readonly log: (Transaction & { readonly timeUs: number })[] = [];
  /** What reads see. It trails the log while a commit waits for an acknowledgement. */
  visible = 0;
  /** A reader cannot start before this. */
  oldestKept = 0;
  readonly #world: World;
  readonly #histories = new Map<string, Map<string, RowState[]>>();
  readonly #readers = new Set<() => void>();
  readonly #clockStepUs: number;
  #clockErrorUs = 0;

  constructor(world: World) {
    this.#world = world;
    this.#clockStepUs = world.random('source clock').pick([1, 1_000_000]);
    for (const { name } of world.plan.designs) this.#histories.set(name, new Map());
  }

  get head(): number {
    return this.log.length - 1;
  }

  get nowUs(): number {
    return Math.floor(EPOCH_US + this.#world.clock.nowMs * 1000 + this.#clockErrorUs);
  }

  tablesAt(position: number): Tables {
    return this.log[position].tables;
  }

  /** Every state that the row has had, oldest first. An added column makes no new state. */
  history(table: string, id: string): readonly RowState[] {
    return this.#histories.get(table).get(id) ?? [NEVER_EXISTED];
  }

  idsEverUsed(table: string): Iterable<string> {
    return this.#histories.get(table).keys();
  }

  setClockBack(ms: number): void {
    this.#clockErrorUs -= ms * 1000;
  }

  commit(transaction: Transaction, hiddenMs: number): void {
    const { clock, trace } = this.#world;
    const { ddl, effects, logged, images } = transaction;
    const position = this.log.push({ ...transaction, timeUs: this.nowUs - (this.nowUs % this.#clockStepUs) }) - 1;
    trace?.(
      'source',
      `#${position} commits${ddl ? ` ${Object.values(ddl).join(' ')}` : ''}${images === 'full' ? '' : `, row images: ${images}`}`,
    );
    for (const effect of effects) {
      const isCascade = !ddl && !logged.includes(effect);
      trace?.(
        'source',
        `  ${isCascade ? '  cascade: ' : ''}${effect.table} ${show(effect.before)} => ${show(effect.after)}`,
      );
      if (ddl?.is !== 'add column') this.#remember(effect, position, isCascade);
    }
    const reveal = () => {
      if (position > this.visible && hiddenMs > 0) trace?.('source', `#${position} becomes visible`);
      this.visible = Math.max(this.visible, position);
    };
    if (hiddenMs > 0) clock.after(hiddenMs, reveal);
    else reveal();
    for (const wake of this.#readers) wake();
    this.#readers.clear();
  }

  onNextCommit(wake: () => void): void {
    this.#readers.add(wake);
  }

  #remember({ table, before, after }: Effect, position: number, isCascade: boolean): void {
    const design = this.#world.plan.designs.find(({ name }) => name === table);
    const rows = new Map<string, Cells | null>();
    if (before) rows.set(idOf(design, before), null);
    if (after) rows.set(idOf(design, after), after);
    for (const [id, row] of rows) {
      this.#histories.get(table).set(id, [...this.history(table, id), { position, row, isCascade }]);
    }
  }
}
