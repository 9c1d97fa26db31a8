import type { Disk } from './engine.ts';
import type { RowState, Source } from './source.ts';
import { type Cells, sameCells, show } from './tables.ts';
import { REJECTED_NOTE, type RowWrite, type Target } from './target.ts';
import type { World } from './world.ts';

/** A row whose state on the target is older than the one that it had at some position. */
interface Lagging {
  readonly table: string;
  readonly id: string;
  readonly wanted: RowState;
}

/** Judges the target and the saved state against the source's history. It shares no code with the engine. */
export class Guarantees {
  readonly #world: World;
  readonly #source: Source;
  readonly #target: Target;
  readonly #disk: Disk;
  /** For each force-synced row, the place in its history below which Tandem must not write. */
  readonly #floors = new Map<string, number>();
  readonly #syncing = new Set<(write: RowWrite) => void>();
  /** Rows that the old tool wrote last. It may have stepped back over Tandem's write. */
  readonly #oldToolsRows = new Set<string>();
  readonly #levelled = new Set<string>();
  #checkedWrites = 0;

  constructor(world: World, source: Source, target: Target, disk: Disk) {
    this.#world = world;
    this.#source = source;
    this.#target = target;
    this.#disk = disk;
    target.onWrite = (write) => this.#judgeWrite(write);
  }

  /** Guarantee 1, for a quiet source: each row is equal, or is parked with good reason. */
  checkConverged(when: string): void {
    for (const table of this.#world.plan.copied) {
      const { columns, rows } = this.#source.tablesAt(this.#source.head).get(table);
      for (const id of this.#source.idsEverUsed(table)) {
        const [wanted, found] = [rows.get(id) ?? null, this.#target.row(table, id)];
        const isParked = this.#disk.isParked(table, id);
        if (isParked ? this.#mayBeParked(table, id) : sameCells(wanted, found, columns)) continue;
        const problem = isParked ? 'is parked, though the target would take it' : 'differs';
        this.#world.fail(
          'converges',
          `${when}, ${table} ${id} ${problem}: the source has ${show(wanted)}, the target ${show(found)}.`,
        );
      }
    }
  }

  /** Guarantee 2. Called between any two events. */
  checkSavedState(): void {
    const disk = this.#disk;
    // A target that went back has taken back what forceSync wrote, too.
    if (this.#target.brokeItsWord) this.#floors.clear();
    const { writes } = disk;
    if (writes === this.#checkedWrites) return;
    this.#checkedWrites = writes;
    for (const table of disk.tablesToPrune) this.#levelled.add(table);
    const { checkpoint } = disk;
    if (checkpoint === null) return;
    // Refreshing a parent queues its dependents, so any work or mark that is left may still lead to a cascade's row.
    const isQueued = ({ table, wanted }: Lagging) =>
      wanted.isCascade
        ? disk.hasCascades || disk.hasMarks || disk.tablesToCopy.length > 0
        : disk.tablesToCopy.includes(table);
    const lost = this.#lagging(checkpoint).find((row) => !isQueued(row));
    if (lost) this.#world.fail('nothing vanishes', `The checkpoint is #${checkpoint}, but ${this.#describe(lost)}`);
  }

  /** `position` is what the source had committed when `wait` was called. */
  checkWaited(position: number): void {
    const [late] = this.#lagging(position);
    if (late) this.#world.fail('wait', `A wait for #${position} returned, but ${this.#describe(late)}`);
  }

  /** Guarantee 3. Call this as a forceSync starts, and its result with the rows that the answer vouches for. */
  watchForceSync(table: string): (ids: readonly string[]) => void {
    const position = this.#source.visible;
    const reached = new Map<string, number>();
    const watch = ({ table: name, id, row, author }: RowWrite) => {
      if (name !== table || author !== 'read' || reached.has(id)) return;
      const place = this.#placeOf(table, id, row, this.#placeAt(table, id, position));
      if (place >= 0) reached.set(id, place);
    };
    this.#syncing.add(watch);
    return (ids) => {
      this.#syncing.delete(watch);
      for (const id of ids) {
        const row = `${table} ${id}`;
        if (reached.has(id)) this.#floors.set(row, Math.max(reached.get(id), this.#floors.get(row) ?? 0));
        else this.#world.fail('no going back', `forceSync answered for ${row} without writing it as of #${position}.`);
      }
    };
  }

  #judgeWrite(write: RowWrite): void {
    const { table, id, row, author } = write;
    const name = `${table} ${id}`;
    if (author === 'old tool') return void this.#oldToolsRows.add(name);
    this.#oldToolsRows.delete(name);
    for (const watch of this.#syncing) watch(write);
    // A mirror that cannot replay a statement makes the table anew, and lacks its rows until they are copied again.
    if (author === 'rebuild') return;
    const floor = this.#floors.get(name);
    if (floor === undefined || this.#placeOf(table, id, row, floor) >= 0) return;
    const synced = this.#source.history(table, id)[floor];
    this.#world.fail(
      'no going back',
      `${name} was force-synced to ${show(synced.row)} of #${synced.position}, then set to ${show(row)}.`,
    );
  }

  #lagging(position: number): Lagging[] {
    if (this.#target.brokeItsWord) return [];
    return this.#world.plan.copied.flatMap((table) =>
      [...this.#source.idsEverUsed(table)].flatMap((id) => {
        const place = this.#placeAt(table, id, position);
        const isCurrent = this.#placeOf(table, id, this.#target.row(table, id), place) >= 0;
        if (isCurrent || this.#oldToolsRows.has(`${table} ${id}`) || this.#disk.isParked(table, id)) return [];
        const history = this.#source.history(table, id);
        // Levelling a table, or losing a write, may leave a row to a later change that the stream has yet to bring.
        const isRecovering = this.#levelled.has(table) || this.#target.boots > 0;
        return isRecovering && place < history.length - 1 ? [] : [{ table, id, wanted: history[place] }];
      }),
    );
  }

  #describe({ table, id, wanted }: Lagging): string {
    return `${table} ${id} became ${show(wanted.row)} at #${wanted.position}, and the target has ${show(this.#target.row(table, id))}.`;
  }

  /** A rejected row keeps its old unique value on the target, and so can keep out any other row of its table. */
  #mayBeParked(table: string, id: string): boolean {
    const source = this.#source;
    const suspects = this.#design(table).unique ? [...source.idsEverUsed(table)] : [id];
    return suspects.some((other) =>
      source.history(table, other).some(({ row }) => row?.note.startsWith(REJECTED_NOTE)),
    );
  }

  #placeAt(table: string, id: string, position: number): number {
    return this.#source.history(table, id).findLastIndex((state) => state.position <= position);
  }

  /** The first place in the row's history, from `least` on, at which it was so; or -1. Added columns come later. */
  #placeOf(table: string, id: string, row: Cells | null, least: number): number {
    const { columns } = this.#design(table);
    return this.#source
      .history(table, id)
      .findIndex((state, place) => place >= least && sameCells(state.row, row, columns));
  }

  #design(table: string) {
    return this.#world.plan.designs.find(({ name }) => name === table);
  }
}
