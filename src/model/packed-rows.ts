import type { Bytes, Row, Value } from './value.ts';

// A cell is its length and then its bytes, or one byte for NULL. This is also how MySQL's protocol sends a cell.

export const NULL_CELL = 0xfb;
const LONGEST_PREFIX_BYTES = 9;
/** A loop copies this many bytes faster than a call into the runtime does. */
const SHORT_BYTES = 24;

/** The offset after the length that starts at `at`. */
export function skipLength(buffer: Buffer, at: number): number {
  const first = buffer[at] as number;
  return at + (first <= NULL_CELL ? 1 : first === 0xfc ? 3 : first === 0xfd ? 4 : LONGEST_PREFIX_BYTES);
}

export function readLength(buffer: Buffer, at: number): number {
  const first = buffer[at] as number;
  if (first <= NULL_CELL) return first === NULL_CELL ? 0 : first;
  return buffer.readUIntLE(at + 1, Math.min(skipLength(buffer, at) - at - 1, 6));
}

export const skipCell = (buffer: Buffer, at: number): number => skipLength(buffer, at) + readLength(buffer, at);

function writeLength(buffer: Buffer, at: number, length: number): number {
  buffer[at] = length < NULL_CELL ? length : length < 2 ** 16 ? 0xfc : length < 2 ** 24 ? 0xfd : 0xfe;
  if (length < NULL_CELL) return at + 1;
  if (length < 2 ** 24) return buffer.writeUIntLE(length, at + 1, length < 2 ** 16 ? 2 : 3);
  return buffer.writeBigUInt64LE(BigInt(length), at + 1);
}

/** Reads the row that fills the buffer from `start` to `end`. */
export function unpackRow(buffer: Buffer, start: number, end: number, width: number): Row {
  // One copy out of the buffer, then cheap slices of it.
  const bytes = buffer.toString('latin1', start, end);
  // An array that grows as it is filled takes up to four times the memory.
  const row = new Array<Value>(width);
  for (let at = start, index = 0; index < width; index++) {
    const next = skipCell(buffer, at);
    row[index] = buffer[at] === NULL_CELL ? null : bytes.slice(skipLength(buffer, at) - start, next - start);
    at = next;
  }
  return row;
}

/** Appends cells to a buffer, which grows as needed. */
export class CellWriter {
  #buffer: Buffer;
  #length = 0;

  constructor(expectedBytes: number) {
    this.#buffer = Buffer.allocUnsafe(expectedBytes);
  }

  get length(): number {
    return this.#length;
  }

  get written(): Buffer {
    return this.#buffer.subarray(0, this.#length);
  }

  clear(): void {
    this.#length = 0;
  }

  add(value: Bytes | null): void {
    const buffer = this.#withRoom(LONGEST_PREFIX_BYTES + (value?.length ?? 0));
    if (value === null) {
      buffer[this.#length++] = NULL_CELL;
      return;
    }
    const { length } = value;
    const start = writeLength(buffer, this.#length, length);
    if (length > SHORT_BYTES) buffer.write(value, start, 'latin1');
    else for (let at = 0; at < length; at++) buffer[start + at] = value.charCodeAt(at);
    this.#length = start + length;
  }

  /** Appends bytes as they are. */
  copy(from: Buffer, start = 0, end = from.length): void {
    if (end > start) this.#length += from.copy(this.#withRoom(end - start), this.#length, start, end);
  }

  #withRoom(bytes: number): Buffer {
    if (this.#length + bytes <= this.#buffer.length) return this.#buffer;
    const larger = Buffer.allocUnsafe(2 * this.#length + bytes);
    this.#buffer.copy(larger, 0, 0, this.#length);
    this.#buffer = larger;
    return larger;
  }
}

/** A first character that is not a byte marks a special value, such as `INVALID_ENUM`, which cannot be packed. */
export const isPackable = (row: Row): boolean => row.every((value) => !value || value.charCodeAt(0) <= 0xff);

/** Rows of one width in a single buffer. While they wait, they cost the garbage collector nothing. */
export class PackedRows {
  readonly width: number;
  count = 0;
  readonly #cells: CellWriter;
  #lastStart = 0;

  constructor(width: number, expectedBytes: number) {
    this.width = width;
    this.#cells = new CellWriter(expectedBytes);
  }

  get bytes(): number {
    return this.#cells.length;
  }

  get cells(): Buffer {
    return this.#cells.written;
  }

  /** The row must be packable. */
  add(row: Row): void {
    this.#startRow();
    for (const value of row) this.#cells.add(value);
  }

  /** Adds a row that is packed already. */
  copy(from: Buffer, start: number, end: number): void {
    this.#startRow();
    this.#cells.copy(from, start, end);
  }

  /** Empties it, and keeps its buffer. */
  clear(): void {
    this.#cells.clear();
    this.count = 0;
  }

  last(): Row | undefined {
    return this.count > 0 ? unpackRow(this.cells, this.#lastStart, this.bytes, this.width) : undefined;
  }

  unpack(): Row[] {
    const { cells, width } = this;
    let end = 0;
    return Array.from({ length: this.count }, () => {
      const start = end;
      for (let index = 0; index < width; index++) end = skipCell(cells, end);
      return unpackRow(cells, start, end, width);
    });
  }

  #startRow(): void {
    this.#lastStart = this.bytes;
    this.count++;
  }
}

/** Says how rows are gathered into batches. */
export interface Packing {
  /** Gives an empty batch. */
  begin(): PackedRows;
  isFull(rows: PackedRows): boolean;
}
