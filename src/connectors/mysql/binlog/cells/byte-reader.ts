import { constants } from 'node:buffer';
import { Fault } from '../../../../model/fault.ts';
import type { Bytes } from '../../../../model/value.ts';

/** Thrown for bytes that no server would write. A caller that knows the table turns it into a fault. */
export class Damage extends Error {}

/** Cells are strings, so neither an event nor a value that it unpacks to can be longer than this: almost 512 MiB. */
export const MAX_EVENT_BYTES = constants.MAX_STRING_LENGTH;

/** Reads one cell, and leaves the cursor after it. */
export type CellReader = (cursor: ByteReader) => Bytes;

export const isBitSet = (buffer: Buffer, bitmapAt: number, bit: number): boolean =>
  ((buffer[bitmapAt + (bit >> 3)] as number) & (1 << (bit & 7))) !== 0;

/** A cursor over a range of a buffer. Every read is bounds-checked. */
export class ByteReader {
  readonly buffer: Buffer;
  readonly start: number;
  readonly end: number;
  at: number;
  /** The total size of cells that were allocated (by decompression, say) rather than sliced from the buffer. */
  grownBytes = 0;
  /** One copy of the whole range, made on first use; slices of it cost far less than a copy each. */
  #text: Bytes | null = null;

  constructor(buffer: Buffer, start = 0, end = buffer.length) {
    this.buffer = buffer;
    this.start = start;
    this.end = end;
    this.at = start;
  }

  get done(): boolean {
    return this.at >= this.end;
  }

  /** Steps over `length` bytes, and gives the offset of the first. */
  take(length: number): number {
    const start = this.at;
    if (!(length >= 0 && start + length <= this.end)) throw new Damage('it ends in the middle of a value');
    this.at = start + length;
    return start;
  }

  byte(): number {
    return this.buffer[this.take(1)] as number;
  }

  /** Unsigned, of up to six bytes. */
  littleEndian(length: number): number {
    const start = this.take(length);
    let value = 0;
    for (let at = start + length - 1; at >= start; at--) value = value * 256 + (this.buffer[at] as number);
    return value;
  }

  /** Unsigned, of up to six bytes. */
  bigEndian(length: number): number {
    const start = this.take(length);
    let value = 0;
    for (let at = start; at < start + length; at++) value = value * 256 + (this.buffer[at] as number);
    return value;
  }

  /** The protocol's length-encoded integer. */
  packed(): number {
    const first = this.byte();
    if (first < 0xfb) return first;
    if (first === 0xfb || first === 0xff) throw new Damage('it holds a malformed length');
    return this.littleEndian(first === 0xfc ? 2 : first === 0xfd ? 3 : 8);
  }

  bytes(length: number): Bytes {
    const start = this.take(length) - this.start;
    this.#text ??= this.buffer.toString('latin1', this.start, this.end);
    return this.#text.slice(start, start + length);
  }

  /** Adds a newly allocated cell to `grownBytes`. */
  built(cell: Bytes): Bytes {
    this.grownBytes += cell.length;
    return cell;
  }

  subarray(length: number): Buffer {
    const start = this.take(length);
    return this.buffer.subarray(start, start + length);
  }
}

/** Turns a `Damage` error into a fault that names the event. Returns any other error unchanged. */
export function damageFault(error: unknown, event: string): unknown {
  if (!(error instanceof Damage)) return error;
  return new Fault({
    kind: 'gap',
    code: 'event_damaged',
    message: `The binlog has ${event} that cannot be read: ${error.message}.`,
    next: "Check the source's disk and its error log.",
    recovery: 'resync',
    cause: error,
  });
}
