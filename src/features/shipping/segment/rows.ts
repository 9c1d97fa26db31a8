import type { WholeChange } from '../../../model/change.ts';
import type { TableShape } from '../../../model/table.ts';
import type { Row, Value } from '../../../model/value.ts';

// A change is encoded as its flags, its shape's number, its time if that differs from the previous change's, and its
// one or two rows. A cell is a varint tag. From FIRST_LENGTH up, the tag is followed by (tag - FIRST_LENGTH) bytes.

const [HAS_BEFORE, HAS_AFTER, HAS_TIME, SKIPS_CASCADES] = [1, 2, 4, 8];
const [NULL, UNCHANGED, WIDE, FIRST_LENGTH] = [0, 1, 2, 3];
/** Matches a marker value, such as an ENUM's error value. It is not bytes, so it is stored as UTF-16. */
const NOT_A_BYTE = /[\u0100-\uffff]/;
const LONGEST_NUMBER_BYTES = 5;
const FIRST_BUFFER_BYTES = 64 * 1024;

/** Encodes the changes of one record. */
export class ChangeEncoder {
  #buffer = Buffer.allocUnsafe(FIRST_BUFFER_BYTES);
  #at = 0;
  #timeUs = 0;

  get bytes(): number {
    return this.#at;
  }

  add({ before, after, timeUs, skipsCascades }: WholeChange, shapeNumber: number): void {
    const hasTime = timeUs !== this.#timeUs;
    this.#reserve(1 + LONGEST_NUMBER_BYTES + 8);
    this.#buffer[this.#at++] =
      (before ? HAS_BEFORE : 0) |
      (after ? HAS_AFTER : 0) |
      (hasTime ? HAS_TIME : 0) |
      (skipsCascades ? SKIPS_CASCADES : 0);
    this.#number(shapeNumber);
    if (hasTime) this.#at = this.#buffer.writeDoubleBE(timeUs, this.#at);
    this.#timeUs = timeUs;
    if (before) this.#row(before, null);
    if (after) this.#row(after, before);
  }

  /** Returns the encoded changes, and starts a new record. */
  take(): Buffer {
    const taken = Buffer.from(this.#buffer.subarray(0, this.#at));
    this.#at = this.#timeUs = 0;
    return taken;
  }

  #row(row: Row, before: Row | null): void {
    for (let index = 0; index < row.length; index++) {
      const value = row[index] as Value;
      this.#reserve(2 * LONGEST_NUMBER_BYTES);
      if (value === null) this.#number(NULL);
      else if (value === before?.[index]) this.#number(UNCHANGED);
      else if (NOT_A_BYTE.test(value)) {
        this.#number(WIDE);
        this.#text(value, 2 * value.length, 'utf16le');
      } else this.#text(value, value.length, 'latin1');
    }
  }

  #text(value: string, bytes: number, encoding: BufferEncoding): void {
    this.#number(FIRST_LENGTH + bytes);
    this.#reserve(bytes);
    this.#at += this.#buffer.write(value, this.#at, bytes, encoding);
  }

  #number(number: number): void {
    let rest = number;
    for (; rest >= 0x80; rest >>>= 7) this.#buffer[this.#at++] = (rest & 0x7f) | 0x80;
    this.#buffer[this.#at++] = rest;
  }

  #reserve(bytes: number): void {
    if (this.#at + bytes <= this.#buffer.length) return;
    const larger = Buffer.allocUnsafe(Math.max(2 * this.#buffer.length, this.#at + bytes));
    this.#buffer.copy(larger, 0, 0, this.#at);
    this.#buffer = larger;
  }
}

/** Does not validate its input, which has passed authentication and so is exactly what an encoder wrote. */
export function decodeChanges(body: Buffer, shapes: readonly TableShape[]): WholeChange[] {
  let at = 0;
  const number = () => {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      const byte = body[at++] as number;
      value |= (byte & 0x7f) << shift;
      if (!(byte & 0x80)) return value >>> 0;
    }
  };
  const text = (tag: number, encoding: BufferEncoding) => {
    const start = at;
    at += tag - FIRST_LENGTH;
    return body.toString(encoding, start, at);
  };
  const row = (cells: number, before: Row | null): Row => {
    const values: Value[] = new Array(cells);
    for (let index = 0; index < cells; index++) {
      const tag = number();
      if (tag >= FIRST_LENGTH) values[index] = text(tag, 'latin1');
      else if (tag === WIDE) values[index] = text(number(), 'utf16le');
      else values[index] = tag === NULL ? null : (before?.[index] as Value);
    }
    return values;
  };
  const changes: WholeChange[] = [];
  for (let timeUs = 0; at < body.length; ) {
    const flags = body[at++] as number;
    const shape = shapes[number()] as TableShape;
    if (flags & HAS_TIME) {
      timeUs = body.readDoubleBE(at);
      at += 8;
    }
    const before = flags & HAS_BEFORE ? row(shape.columns.length, null) : null;
    const after = flags & HAS_AFTER ? row(shape.columns.length, before) : null;
    const change = { whole: true as const, shape, before, after, timeUs };
    changes.push(flags & SKIPS_CASCADES ? { ...change, skipsCascades: true } : change);
  }
  return changes;
}
