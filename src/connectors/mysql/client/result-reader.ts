import { readLength, skipLength, unpackRow } from '../../../model/packed-rows.ts';
import type { Row } from '../../../model/value.ts';

export interface Result {
  rows: Row[];
  affectedRows: number;
  warnings: number;
}

type OnRow = (buffer: Buffer, start: number, end: number) => void;

const OK_PACKET = 0x00;
const EOF_PACKET = 0xfe;
const MORE_RESULTS = 0x08;

/** Reads the text protocol's answer to one or more statements, leaving every cell as bytes. */
export class ResultReader {
  readonly results: Result[] = [];
  /** The rows of the result that is being read. A streaming caller takes them as they come. */
  rows: Row[] = [];
  #width = 0;
  #expecting: 'header' | 'columns' | 'rows' = 'header';

  readonly #onRow: OnRow;

  /** With `onRow`, rows are handed over as they are in the packet, and `rows` stays empty. */
  constructor(onRow?: OnRow) {
    this.#onRow = onRow ?? ((buffer, start, end) => this.rows.push(unpackRow(buffer, start, end, this.#width)));
  }

  /** A `PacketHandler`. */
  take(buffer: Buffer, start: number, end: number): boolean {
    const first = buffer[start];
    if (this.#expecting === 'header') {
      if (first === OK_PACKET) return this.#takeOk(buffer, start + 1);
      this.#expecting = 'columns';
      this.#width = readLength(buffer, start);
    } else if (first !== EOF_PACKET || end - start >= 9) {
      if (this.#expecting === 'rows') this.#onRow(buffer, start, end);
    } else if (this.#expecting === 'columns') {
      this.#expecting = 'rows';
    } else {
      return this.#finish(0, buffer.readUInt16LE(start + 1), buffer.readUInt16LE(start + 3));
    }
    return false;
  }

  #takeOk(buffer: Buffer, start: number): boolean {
    // The count of affected rows is followed by the last insert id.
    const status = skipLength(buffer, skipLength(buffer, start));
    return this.#finish(readLength(buffer, start), buffer.readUInt16LE(status + 2), buffer.readUInt16LE(status));
  }

  #finish(affectedRows: number, warnings: number, status: number): boolean {
    this.results.push({ rows: this.rows, affectedRows, warnings });
    this.rows = [];
    this.#expecting = 'header';
    return (status & MORE_RESULTS) === 0;
  }
}
