import { randomUUID } from 'node:crypto';
import { closeSync, mkdirSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { ByteReader } from './cells/byte-reader.ts';
import { spoolFailed } from './faults.ts';

/** A record is smaller than its event, so a transaction of up to this many binlog bytes counts as small. */
export const SMALL_TRANSACTION_BYTES = 4 * 2 ** 20;
const FIRST_BUFFER_BYTES = 2048;
/** Small transactions follow one another in a buffer of up to this size. */
const SHARED_BUFFER_BYTES = 64 * 1024;
const READ_BYTES = 256 * 1024;
/** The body's length, the table's number and the event's type. */
const RECORD_HEADER_BYTES = 9;

/** Takes one row event. The bytes of `body` are never overwritten. Returning false stops the reading after it. */
type RecordHandler = (table: number, type: number, body: ByteReader) => boolean;

/**
 * Buffers a transaction's row events until its outcome is known: in memory, and past a limit in a file. The file is
 * unlinked, so nothing is left behind however the process ends. Each call reads or writes a few MB at most.
 */
export class Spool implements Disposable {
  readonly #folder: string;
  readonly #limitBytes: number;
  #buffer = Buffer.allocUnsafeSlow(FIRST_BUFFER_BYTES);
  /** Earlier transactions' changes may still use the buffer up to here. */
  #start = 0;
  /** The bytes in memory, which come after the bytes in the file. */
  #bufferedBytes = 0;
  #file: number | null = null;
  #fileBytes = 0;
  /** The part of the file that was read last. */
  #loaded: { readonly offset: number; readonly bytes: Buffer } | null = null;

  constructor(folder: string, limitBytes = SMALL_TRANSACTION_BYTES) {
    this.#limitBytes = limitBytes;
    this.#folder = folder;
  }

  get bytes(): number {
    return this.#fileBytes + this.#bufferedBytes;
  }

  get memoryBytes(): number {
    return this.#buffer.length;
  }

  append(table: number, type: number, source: Buffer, start: number, end: number): void {
    const recordBytes = RECORD_HEADER_BYTES + end - start;
    if (this.#bufferedBytes + recordBytes > this.#limitBytes) this.#flush();
    const oversized = recordBytes > this.#limitBytes;
    this.#reserve(this.#bufferedBytes + (oversized ? RECORD_HEADER_BYTES : recordBytes));
    const at = this.#start + this.#bufferedBytes;
    this.#buffer.writeUInt32LE(end - start, at);
    this.#buffer.writeUInt32LE(table, at + 4);
    this.#buffer[at + 8] = type;
    this.#bufferedBytes += RECORD_HEADER_BYTES;
    if (oversized) {
      this.#flush();
      this.#write(source.subarray(start, end));
    } else {
      this.#bufferedBytes += source.copy(this.#buffer, at + RECORD_HEADER_BYTES, start, end);
    }
  }

  /** Forgets what was appended since the spool had this size. It must not have been read. */
  truncate(bytes: number): void {
    this.#fileBytes = Math.min(this.#fileBytes, bytes);
    this.#bufferedBytes = bytes - this.#fileBytes;
  }

  /** Passes one or more records from `offset` on to `handle`. Returns the offset of the next record. */
  read(offset: number, handle: RecordHandler): number {
    const loaded = offset < this.#fileBytes ? this.#load(offset) : null;
    const bytes = loaded?.bytes ?? this.#buffer;
    const base = loaded?.offset ?? this.#fileBytes - this.#start;
    const end = loaded ? bytes.length : this.#start + this.#bufferedBytes;
    let at = offset - base;
    for (let more = true; more && at + RECORD_HEADER_BYTES <= end; ) {
      const next = at + RECORD_HEADER_BYTES + bytes.readUInt32LE(at);
      if (next > end) break;
      more = handle(
        bytes.readUInt32LE(at + 4),
        bytes.readUInt8(at + 8),
        new ByteReader(bytes, at + RECORD_HEADER_BYTES, next),
      );
      at = next;
    }
    return base + at;
  }

  /** Frees unused memory while the spool waits. With `toDisk`, moves all of its contents to the file. */
  shrink(toDisk: boolean): void {
    if (toDisk) this.#flush();
    this.#resize(this.#bufferedBytes);
  }

  /** Empties it. It can be used again. */
  [Symbol.dispose](): void {
    if (this.#file !== null) closeSync(this.#file);
    this.#file = null;
    this.#loaded = null;
    this.#start += this.#bufferedBytes;
    this.truncate(0);
  }

  #reserve(bytes: number): void {
    if (this.#start + bytes <= this.#buffer.length) return;
    const sharedBytes = Math.min(this.#buffer.length * 2, SHARED_BUFFER_BYTES);
    this.#resize(Math.min(Math.max(bytes * 2, sharedBytes), this.#limitBytes));
  }

  #resize(bytes: number): void {
    const resized = Buffer.allocUnsafeSlow(bytes);
    this.#buffer.copy(resized, 0, this.#start, this.#start + this.#bufferedBytes);
    this.#start = 0;
    this.#buffer = resized;
  }

  #flush(): void {
    this.#write(this.#buffer.subarray(this.#start, this.#start + this.#bufferedBytes));
    this.#bufferedBytes = 0;
  }

  #write(bytes: Buffer): void {
    try {
      for (let at = 0; at < bytes.length; ) {
        this.#file ??= openUnlinked(this.#folder);
        at += writeSync(this.#file, bytes, at, bytes.length - at, this.#fileBytes + at);
      }
      this.#fileBytes += bytes.length;
    } catch (error) {
      throw spoolFailed(this.#folder, error);
    }
  }

  /** Gives a part of the file that has the whole record at `offset`. */
  #load(offset: number): { readonly offset: number; readonly bytes: Buffer } {
    const last = this.#loaded;
    const rest = last && offset >= last.offset ? last.bytes.subarray(offset - last.offset) : null;
    const recordBytes = (bytes: Buffer) => RECORD_HEADER_BYTES + bytes.readUInt32LE(0);
    if (last && rest && rest.length >= RECORD_HEADER_BYTES && rest.length >= recordBytes(rest)) return last;
    const bytes = this.#readFile(offset, Math.min(READ_BYTES, this.#limitBytes, this.#fileBytes - offset));
    this.#loaded = {
      offset,
      bytes: recordBytes(bytes) <= bytes.length ? bytes : this.#readFile(offset, recordBytes(bytes)),
    };
    return this.#loaded;
  }

  #readFile(offset: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafeSlow(length);
    try {
      if (this.#file === null || readSync(this.#file, bytes, 0, bytes.length, offset) < bytes.length) {
        throw new Error('the file is shorter than what was written to it');
      }
    } catch (error) {
      throw spoolFailed(this.#folder, error);
    }
    return bytes;
  }
}

function openUnlinked(folder: string): number {
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const path = join(folder, `spool-${randomUUID()}`);
  const file = openSync(path, 'wx+', 0o600);
  unlinkSync(path);
  return file;
}
