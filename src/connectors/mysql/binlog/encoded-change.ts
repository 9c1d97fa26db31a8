import type { EncodedImages, WholeChange } from '../../../model/change.ts';
import { ChangedCells } from '../../../model/changed-cells.ts';
import type { TableShape } from '../../../model/table.ts';
import { CELL_OVERHEAD_BYTES, type Row, type Value } from '../../../model/value.ts';
import { ByteReader, type CellReader, Damage, damageFault, isBitSet } from './cells/byte-reader.ts';
import { MAX_COLUMNS, type TableMap } from './table-map.ts';

/** The offset of each cell of an image, and then the image's end. */
const [beforeStarts, afterStarts] = [new Int32Array(MAX_COLUMNS + 1), new Int32Array(MAX_COLUMNS + 1)];
const changedCells = new ChangedCells();
/** Shorter cells cost less to compare here than in a call to Node. */
const LONG_CELL_BYTES = 64;

/** An image is a bitmap of its NULLs, and then the other cells. Finds the first `count` cells, and gives their end. */
function locate(sizes: Int8Array, buffer: Buffer, start: number, count: number, starts: Int32Array): number {
  let at = start + ((sizes.length + 7) >> 3);
  for (let index = 0; index < count; index++) {
    starts[index] = at;
    if (isBitSet(buffer, start, index)) continue;
    const size = sizes[index] as number;
    if (size > 0) at += size;
    else {
      let length = 0;
      for (let place = at - size - 1; place >= at; place--) length = length * 256 + (buffer[place] ?? 0);
      at += length - size;
    }
  }
  starts[count] = at;
  return at;
}

/** Compares the two images that were located last. Only a NULL takes no bytes. */
function compare(buffer: Buffer, columns: number): readonly number[] {
  changedCells.clear();
  for (let index = 0; index < columns; index++) {
    const old = beforeStarts[index] as number;
    const now = afterStarts[index] as number;
    const length = (afterStarts[index + 1] as number) - now;
    let same = 0;
    if ((beforeStarts[index + 1] as number) - old !== length) same = -1;
    else if (length < LONG_CELL_BYTES) while (same < length && buffer[old + same] === buffer[now + same]) same++;
    else if (buffer.compare(buffer, old, old + length, now, now + length) === 0) same = length;
    if (same !== length) changedCells.add(index);
  }
  return changedCells.list;
}

/**
 * A change with whole images, which stay in the log's bytes until they are read. A queue of these costs the garbage
 * collector little, and a cell that nothing reads is never decoded. So a malformed cell throws only when it is read.
 */
export class EncodedChange implements WholeChange, EncodedImages {
  readonly whole = true;
  readonly shape: TableShape;
  readonly timeUs: number;
  declare skipsCascades?: true;
  readonly changed: readonly number[] | undefined;
  readonly #map: TableMap;
  readonly #buffer: Buffer;
  /** An image that the change lacks is empty. */
  readonly #beforeAt: number;
  readonly #afterAt: number;
  readonly #end: number;
  #before: Row | null = null;
  #after: Row | null = null;

  /** Steps over the next change in `cursor`, whose bytes must never be overwritten. `map` must have `sizes`. */
  constructor(map: TableMap, cursor: ByteReader, images: { hasBefore: boolean; hasAfter: boolean }, timeUs: number) {
    const { buffer } = cursor;
    const sizes = map.sizes as Int8Array;
    this.shape = map.shape;
    this.timeUs = timeUs;
    this.#map = map;
    this.#buffer = buffer;
    this.#beforeAt = cursor.at;
    if (images.hasBefore) cursor.take(locate(sizes, buffer, cursor.at, sizes.length, beforeStarts) - cursor.at);
    this.#afterAt = cursor.at;
    if (images.hasAfter) cursor.take(locate(sizes, buffer, cursor.at, sizes.length, afterStarts) - cursor.at);
    this.#end = cursor.at;
    this.changed = images.hasBefore && images.hasAfter ? compare(buffer, sizes.length) : undefined;
  }

  get encoded(): EncodedImages {
    return this;
  }

  get hasBefore(): boolean {
    return this.#afterAt > this.#beforeAt;
  }

  get hasAfter(): boolean {
    return this.#end > this.#afterAt;
  }

  get beforeBytes(): number {
    return this.#bytes(this.#afterAt - this.#beforeAt);
  }

  get afterBytes(): number {
    return this.#bytes(this.#end - this.#afterAt);
  }

  get heldBytes(): number {
    return this.#afterAt - this.#beforeAt + this.afterBytes;
  }

  get before(): Row | null {
    if (this.hasBefore) this.#before ??= this.#decode(this.#beforeAt, this.#afterAt);
    return this.#before;
  }

  get after(): Row | null {
    if (this.#after || !this.hasAfter) return this.#after;
    const { changed } = this;
    if (!changed || !this.#before) this.#after = this.#decode(this.#afterAt, this.#end);
    else {
      const [row, cells] = [this.#before.slice(), this.pick(changed)];
      for (let at = 0; at < changed.length; at++) row[changed[at] as number] = cells[at] as Value;
      this.#after = row;
    }
    return this.#after;
  }

  pick(indexes: readonly number[]): Value[] {
    const { sizes, readers } = this.#map;
    let last = 0;
    for (let at = 0; at < indexes.length; at++) last = Math.max(last, indexes[at] as number);
    locate(sizes as Int8Array, this.#buffer, this.hasAfter ? this.#afterAt : this.#beforeAt, last + 1, afterStarts);
    const cells: Value[] = new Array(indexes.length);
    try {
      for (let at = 0; at < indexes.length; at++) {
        const index = indexes[at] as number;
        const start = afterStarts[index] as number;
        const end = afterStarts[index + 1] as number;
        cells[at] = start === end ? null : (readers[index] as CellReader)(new ByteReader(this.#buffer, start, end));
      }
    } catch (error) {
      throw this.#fault(error);
    }
    return cells;
  }

  #decode(start: number, end: number): Row {
    const { readers } = this.#map;
    const cursor = new ByteReader(this.#buffer, start + ((readers.length + 7) >> 3), end);
    const row: Value[] = new Array(readers.length);
    try {
      for (let index = 0; index < readers.length; index++)
        row[index] = isBitSet(this.#buffer, start, index) ? null : (readers[index] as CellReader)(cursor);
      if (!cursor.done) throw new Damage('it holds a row that is longer than its cells');
    } catch (error) {
      throw this.#fault(error);
    }
    return row;
  }

  #bytes(length: number): number {
    return length && length + this.shape.columns.length * CELL_OVERHEAD_BYTES;
  }

  #fault(error: unknown): unknown {
    return damageFault(error, `a change to table ${this.shape.name}`);
  }
}
