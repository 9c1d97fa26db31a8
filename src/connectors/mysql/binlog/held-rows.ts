import type { Change } from '../../../model/change.ts';
import type { ReaderRequest } from '../../../ports/change-log.ts';
import { isCompressedRows, MalformedEvent } from './events.ts';
import { decodeRows } from './row-decoder.ts';
import { SMALL_TRANSACTION_BYTES, Spool } from './spool.ts';
import type { TableMap } from './table-map.ts';

const SLICE_BYTES = 2 ** 20;
/** A few MB of compressed rows can decode to any size. Above this, the transaction is decoded in slices. */
const INFLATED_WHOLE_BYTES = 64 * 2 ** 20;
/** Releasing a savepoint is not logged, so past this many only the outermost and the latest are remembered. */
const MAX_SAVEPOINTS = 100_000;
const OUTER_SAVEPOINTS = 1000;

/** Holds the row events of one transaction, for replicated tables only. They stay undecoded until it commits. */
export class HeldRows implements Disposable {
  readonly spool: Spool;
  readonly #batchBytes: number | undefined;
  readonly #maps: TableMap[] = [];
  #numbers: Map<TableMap, number> | null = null;
  #savepoints: Map<string, number> | null = null;
  readonly #keepsEncoded: boolean;
  #compressed = false;
  /** Without a checksum, only decoding every cell can show that an event is damaged. */
  #lacksChecksum = false;

  /** With `batchBytes`, a transaction that needs more memory is decoded in slices. Otherwise a small one stays whole. */
  constructor({
    spoolDir,
    batchBytes,
    keepsEncoded = false,
  }: Pick<ReaderRequest, 'spoolDir' | 'batchBytes' | 'keepsEncoded'>) {
    this.#keepsEncoded = keepsEncoded;
    this.spool = new Spool(spoolDir, batchBytes);
    this.#batchBytes = batchBytes;
  }

  add(map: TableMap, type: number, event: Buffer, start: number, end: number): void {
    this.#compressed ||= isCompressedRows(type);
    this.#lacksChecksum ||= end === event.length;
    this.spool.append(this.#numberOf(map), type, event, start, end);
  }

  savepoint(name: string): void {
    this.#savepoints ??= new Map();
    this.#savepoints.delete(name);
    this.#savepoints.set(name, this.spool.bytes);
    if (this.#savepoints.size <= 2 * MAX_SAVEPOINTS) return;
    const all = [...this.#savepoints];
    this.#savepoints = new Map([...all.slice(0, OUTER_SAVEPOINTS), ...all.slice(-MAX_SAVEPOINTS)]);
  }

  rollBackTo(name: string): void {
    if (this.spool.bytes === 0) return;
    const bytes = this.#savepoints?.get(name);
    if (bytes === undefined || bytes > this.spool.bytes) {
      throw new MalformedEvent('a transaction rolls back to an unknown savepoint');
    }
    this.spool.truncate(bytes);
  }

  /** Decodes from `offset` into `out`: all of a small transaction, or the next slice of a large one. */
  decode(offset: number, timeUs: number, out: Change[]): { nextOffset: number; decodedBytes: number } {
    const { bytes } = this.spool;
    const wholeBytes = this.#compressed ? INFLATED_WHOLE_BYTES : Number.POSITIVE_INFINITY;
    const limitBytes = this.#batchBytes ?? (offset > 0 || bytes > SMALL_TRANSACTION_BYTES ? SLICE_BYTES : wholeBytes);
    const keepsEncoded = this.#keepsEncoded && !this.#lacksChecksum;
    let decodedBytes = 0;
    let nextOffset = offset;
    while (nextOffset < bytes && decodedBytes < limitBytes) {
      nextOffset = this.spool.read(nextOffset, (table, type, body) => {
        decodedBytes += decodeRows(this.#maps[table] as TableMap, type, body, timeUs, out, keepsEncoded);
        return decodedBytes < limitBytes;
      });
    }
    return { nextOffset, decodedBytes };
  }

  /** Empties it. It can be used again. */
  [Symbol.dispose](): void {
    this.spool[Symbol.dispose]();
    this.#maps.length = 0;
    this.#numbers = null;
    this.#savepoints = null;
    this.#compressed = false;
    this.#lacksChecksum = false;
  }

  #numberOf(map: TableMap): number {
    // Most transactions touch a few tables, and should not pay for an index of them.
    if (this.#maps.length >= 16) this.#numbers ??= new Map(this.#maps.map((known, number) => [known, number]));
    const number = this.#numbers ? (this.#numbers.get(map) ?? -1) : this.#maps.indexOf(map);
    if (number >= 0) return number;
    this.#numbers?.set(map, this.#maps.length);
    return this.#maps.push(map) - 1;
  }
}
