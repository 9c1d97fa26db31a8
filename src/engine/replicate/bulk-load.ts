import { Fault } from '../../model/fault.ts';
import { keyOf } from '../../model/key.ts';
import { isPackable, PackedRows, type Packing } from '../../model/packed-rows.ts';
import type { KeyedShape } from '../../model/table.ts';
import type { Row } from '../../model/value.ts';
import type { SinkWriter } from '../../ports/sink.ts';
import { abortable, Wakeup } from '../../runtime/waiting.ts';
import { CURRENT } from '../../state/dlq-causes.ts';
import { type QueuedWrite, queuedWrite } from '../core/queued-write.ts';
import type { RunDeps } from '../core/run-deps.ts';
import type { Marks } from '../refresh/marks.ts';
import type { Reconciler } from '../refresh/reconciler.ts';

export interface BulkLoadParts
  extends Pick<
    RunDeps,
    'settings' | 'ports' | 'store' | 'tables' | 'router' | 'lanes' | 'parking' | 'lock' | 'runtime'
  > {
  readonly marks: Marks;
  readonly reconciler: Reconciler;
}

/** Batches are smaller when an agent has several shards, but by no more than this factor. */
const MOST_SHARES = 4;
/** A narrow row takes many times its packed size if it has to be queued after all. */
const MOST_CELLS = 32_768;

const isPowerOfTwo = (count: number): boolean => (count & (count - 1)) === 0;

/** One of the tasks that each copy a table at a time. They divide the lanes among them. */
export interface Reader {
  readonly number: number;
  /** How many readers still have a table to copy. */
  busyCount(): number;
}

/** Resolves once the rows are written, which may need a `flush`. */
type Submit = () => Promise<unknown>;

interface Batch {
  readonly rows: PackedRows;
  readonly landed: PromiseWithResolvers<void>;
}

/**
 * Writes the first copy of one table as large batches of plain inserts, in key order. An insert overwrites nothing, so
 * any lane can make it. A batch that cannot be inserted, for whatever reason, is queued in the lanes like any other
 * writes. So are the table's last rows, and so all of a small table's.
 */
export class BulkLoad implements Packing {
  readonly #parts: BulkLoadParts;
  readonly #shape: KeyedShape;
  readonly #signal: AbortSignal;
  readonly #batchBytes: number;
  readonly #freed = new Wakeup();
  readonly #reader: Reader;
  #isPossible: boolean;
  /** Takes the rows that arrive unpacked. */
  #batch: Batch | null = null;
  /** Batches that have been inserted. Using their buffers again keeps the process's memory level. */
  readonly #spare: PackedRows[] = [];
  /** How many batches have been given to a lane to insert, and how many of those are not finished. */
  #sent = 0;
  #pending = 0;

  constructor(parts: BulkLoadParts, shape: KeyedShape, reader: Reader, signal: AbortSignal) {
    const { ports, store, reconciler, runtime } = parts;
    const { insertBytes = 0 } = ports.target.sink;
    this.#parts = parts;
    this.#shape = shape;
    this.#signal = signal;
    this.#reader = reader;
    this.#batchBytes = Math.ceil(insertBytes / Math.min(MOST_SHARES, runtime.shardCount?.() || 1));
    // A merged source's row may have the key of another's that is still queued.
    const isAlone = ports.source.members.length === 1;
    this.#isPossible = insertBytes > 0 && isAlone && !store.record.resyncing && reconciler.admitsCopies(shape.name);
  }

  /** For a scan that packs its rows itself. Null if they have to be looked at, or cannot be inserted anyway. */
  get packing(): Packing | null {
    return this.#isPossible && !this.#parts.router.ruleFor(this.#shape.name) ? this : null;
  }

  begin(): PackedRows {
    const rows = this.#spare.pop() ?? new PackedRows(this.#shape.columns.length, this.#sent > 0 ? this.#batchBytes : 0);
    rows.clear();
    return rows;
  }

  /** Batches of a round length let a sink reuse one statement. */
  isFull({ bytes, count, width }: PackedRows): boolean {
    return Math.max(bytes / this.#batchBytes, (count * width) / MOST_CELLS) >= (isPowerOfTwo(count) ? 1 : 2);
  }

  /** Finds this shard's share of the source's next rows, and returns what submits it. */
  async route(rows: readonly Row[] | PackedRows): Promise<Submit> {
    if (rows instanceof PackedRows) return () => this.#write(rows);
    const { ports, router, lanes } = this.#parts;
    const places = this.#isPossible ? await router.belongHere(ports.source.rows, this.#shape, rows) : null;
    if (places?.every((place) => !(place instanceof Fault))) return () => this.#add(rows.filter((_, at) => places[at]));
    const writes = await router.filter(ports.source.rows, this.#writesOf(rows));
    return () => lanes.submit(writes);
  }

  flush(): void {
    this.#batch?.landed.resolve(this.#write(this.#batch.rows));
    this.#batch = null;
  }

  /** Waits until more rows may be submitted. */
  room(): Promise<void> {
    const inLanes = () => this.#parts.lanes.room(this.#signal);
    const hasRoom = () => this.#pending <= this.#width;
    return hasRoom() ? inLanes() : this.#freed.until(hasRoom, this.#signal).then(inLanes);
  }

  /** How many lanes insert at once. For a nearby target, two would only contend for the table's last page. */
  get #width(): number {
    const { settings, lanes } = this.#parts;
    return lanes.budget.isDistant ? Math.max(1, Math.floor(settings.lanes / this.#reader.busyCount())) : 1;
  }

  #add(rows: readonly Row[]): Promise<unknown> {
    const landings = new Set<Promise<void>>();
    const unpackable: Row[] = [];
    for (const row of rows) {
      if (isPackable(row)) landings.add(this.#pack(row));
      else unpackable.push(row);
    }
    return Promise.all([...landings, this.#parts.lanes.submit(this.#writesOf(unpackable))]);
  }

  #pack(row: Row): Promise<void> {
    this.#batch ??= { rows: this.begin(), landed: Promise.withResolvers() };
    const { rows, landed } = this.#batch;
    rows.add(row);
    if (this.isFull(rows)) this.flush();
    return landed.promise;
  }

  async #write(rows: PackedRows): Promise<void> {
    if (!this.#isPossible || !this.isFull(rows)) return this.#queue(rows);
    const lane = this.#reader.number + (this.#sent++ % this.#width);
    this.#pending++;
    try {
      const inserting = this.#parts.lanes.inLane(lane, (writer) => this.#insert(writer, rows));
      if (!(await abortable(inserting, this.#signal))) return this.#queue(rows);
      this.#spare.push(rows);
    } finally {
      this.#pending--;
      this.#freed.notify();
    }
  }

  /** False if the rows must be queued. The lanes then meet any lasting fault again, and retry, park or stop for it. */
  #insert(writer: SinkWriter, rows: PackedRows): Promise<boolean> {
    const { store, lock, tables, marks, parking, reconciler, lanes } = this.#parts;
    const shape = this.#shape;
    const insert = async () => {
      const isTaken = (await writer.insert?.({ shape, rows, version: store.record.version })) ?? false;
      if (isTaken) lanes.writtenCount += rows.count;
      else this.#isPossible = false;
      return isTaken;
    };
    return lock.shared(async () => {
      this.#signal.throwIfAborted();
      if (!tables.stillAccepts(shape) || !reconciler.admitsCopies(shape.name) || parking.hasAny(shape.name, CURRENT))
        return false;
      return marks
        .unlessMarked(shape.name, insert)
        .catch((error: unknown) => (error instanceof Fault ? false : Promise.reject(error)));
    });
  }

  #queue(rows: PackedRows): Promise<void> {
    return this.#parts.lanes.submit(this.#writesOf(rows.unpack()));
  }

  #writesOf(rows: readonly Row[]): QueuedWrite[] {
    const { version } = this.#parts.store.record;
    return rows.map((row) => queuedWrite(this.#shape, keyOf(this.#shape, row), row, version, 'read'));
  }
}
