import { type Row, rowBytes } from './value.ts';

const READ_BYTES = 4 * 1024 * 1024;
const FIRST_READ_ROWS = 16;

/** How many rows of a table to read by key at once. It is learnt from the largest recent row, to bound a read in bytes. */
export class ReadSize {
  readonly #mostRows: number;
  readonly #rows = new WeakMap<object, number>();

  constructor(mostRows: number) {
    this.#mostRows = mostRows;
  }

  rowsFor(shape: object): number {
    return this.#rows.get(shape) ?? FIRST_READ_ROWS;
  }

  learn(shape: object, read: readonly (Row | null)[]): void {
    const largest = read.reduce((bytes, row) => Math.max(bytes, rowBytes(row)), 1);
    this.#rows.set(shape, Math.min(this.#mostRows, 4 * this.rowsFor(shape), Math.ceil(READ_BYTES / largest)));
  }
}
