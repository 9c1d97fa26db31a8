import type { Change } from '../../change/change-log.ts';
import { columnIndex } from '../../change/table.ts';

const MOST_KEYS = 10_000;

/**
 * With no source, a change that lacks columns and moves its row takes them from the old key. Read again after a crash,
 * it would take them from whichever row has that key by then. So its offset must be committed before the key is used
 * again.
 */
export class VacatedKeys {
  readonly #keyOf: (table: string) => readonly string[];
  readonly #names = new Set<string>();

  constructor(keyOf: (table: string) => readonly string[]) {
    this.#keyOf = keyOf;
  }

  /** Whether all that came before these changes must be committed first. */
  mustCommitBefore(changes: readonly Change[]): boolean {
    const isReused = ({ shape, after }: Change) => after !== null && this.#names.has(this.#nameOf(shape, after));
    return this.#names.size > 0 && (this.#names.size >= MOST_KEYS || changes.some(isReused));
  }

  committed(): void {
    this.#names.clear();
  }

  note(changes: readonly Change[]): void {
    for (const { whole, shape, before, after } of changes) {
      if (whole || !before || !after) continue;
      const old = this.#nameOf(shape, before);
      if (old !== this.#nameOf(shape, after)) this.#names.add(old);
    }
  }

  #nameOf(shape: Change['shape'], cells: NonNullable<Change['after']>): string {
    return JSON.stringify([shape.name, this.#keyOf(shape.name).map((name) => cells[columnIndex(shape, name)])]);
  }
}
