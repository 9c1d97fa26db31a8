/** The lists that were made lately, by a hash of their indexes. */
const knownLists: (readonly number[] | undefined)[] = new Array(256).fill(undefined);

/**
 * Collects the indexes of an update's changed cells. Updates of the same cells usually get the same array, which saves
 * memory and lets a sink group them quickly.
 */
export class ChangedCells {
  readonly #indexes: number[] = [];
  #count = 0;
  #hash = 0;

  add(index: number): void {
    this.#indexes[this.#count++] = index;
    this.#hash = (this.#hash * 31 + index + 1) % knownLists.length;
  }

  /** Starts the next row. */
  clear(): void {
    this.#count = 0;
    this.#hash = 0;
  }

  get list(): readonly number[] {
    const known = knownLists[this.#hash];
    let same = 0;
    while (known && same < this.#count && known[same] === this.#indexes[same]) same++;
    if (known?.length === this.#count && same === this.#count) return known;
    const list = this.#indexes.slice(0, this.#count);
    knownLists[this.#hash] = list;
    return list;
  }
}
