import { type Cells, Draft, show, type Tables } from './tables.ts';
import type { World } from './world.ts';

/** The target's `note` column is too narrow for a value that starts so. */
export const REJECTED_NOTE = 'long-';

export const STAMP = 'stamp';

export type Author = 'stream' | 'read' | 'truncate' | 'rebuild' | 'old tool';

export interface RowWrite {
  readonly table: string;
  readonly id: string;
  readonly row: Cells | null;
  readonly author: Author;
}

interface Stored {
  readonly tables: Tables;
  /** Null until the first acquisition. */
  readonly lease: { readonly epoch: number; readonly receipt: number } | null;
}

/** The target server. Each commit is atomic, and the last few can be lost, as in a failover to a replica. */
export class Target {
  /** Raised whenever every connection is cut. */
  boots = 0;
  /** It has lost writes that it gave a receipt for, and no agent has been admitted since. */
  brokeItsWord = false;
  onWrite: (write: RowWrite) => void = () => {};
  readonly #world: World;
  #commits: Stored[] = [{ tables: new Map(), lease: null }];

  constructor(world: World) {
    this.#world = world;
  }

  get tables(): Tables {
    return this.#commits.at(-1).tables;
  }

  get lease(): Stored['lease'] {
    return this.#commits.at(-1).lease;
  }

  row(table: string, id: string): Cells | null {
    return this.tables.get(table)?.rows.get(id) ?? null;
  }

  commit(tables: Tables, writes: readonly RowWrite[]): void {
    this.#commits.push({ tables, lease: this.lease });
    for (const write of writes) {
      this.#world.trace?.('target', `${write.table} ${write.id} := ${show(write.row)} by ${write.author}`);
      this.onWrite(write);
    }
  }

  setLease(lease: Stored['lease']): void {
    this.#commits.push({ tables: this.tables, lease });
  }

  /** As an operator does, who also sees to it that the change lasts. */
  addColumn(table: string, column: string): void {
    if (this.tables.get(table)?.columns.includes(column) !== false) return;
    this.#world.trace?.('operator', `adds ${table}.${column} to the target`);
    const draft = new Draft(this.tables);
    draft.addColumn(table, column, () => null);
    this.#commits = [{ tables: draft.tables, lease: this.lease }];
  }

  failOver(lostCommits: number): void {
    const { lease } = this;
    const lost = this.#commits.splice(Math.max(1, this.#commits.length - lostCommits));
    this.#world.trace?.(
      'target',
      `fails over and loses ${lost.length} commits; its lease is now ${JSON.stringify(this.lease)}`,
    );
    if ((this.lease?.receipt ?? 0) < (lease?.receipt ?? 0)) this.brokeItsWord = true;
    this.boots++;
  }
}
