import type { Fault } from '../change/fault.ts';
import type { Gate } from '../change/gate.ts';
import { type Key, keyId, keyOf } from '../change/key.ts';
import type { RowStore } from '../change/row-store.ts';
import type { SinkWriter, Write } from '../change/sink.ts';
import type { KeyedShape } from '../change/table.ts';
import { rowBytes } from '../change/value.ts';
import type { Parking } from '../recover/parking.ts';
import { writeAround } from '../replicate/isolate.ts';
import type { QueuedWrite } from '../replicate/queued-write.ts';
import type { Tables } from '../replicate/tables.ts';
import type { Cascades } from './cascades.ts';
import { settleClashes } from './clashes.ts';
import type { Marks } from './marks.ts';
import type { Visibility } from './visibility.ts';

export interface RefreshItem {
  readonly key: Key;
  /** The queued row that this refresh replaces. */
  readonly image?: QueuedWrite;
  /** Why the target refused that image. */
  readonly fault?: Fault;
}

export interface RefreshRequest {
  readonly table: string;
  readonly items: readonly RefreshItem[];
  /** Without marks the stream may write an older state of a row before it writes the newest again. */
  readonly mark: boolean;
}

interface RefresherParts {
  readonly source: RowStore;
  readonly tables: Tables;
  readonly marks: Marks;
  readonly visibility: Visibility;
  readonly cascades: Cascades;
  readonly parking: Parking;
  readonly gate: Gate;
  /** The stamp for a row: no later change to it is below this. */
  readonly versionOf: (shape: KeyedShape, key: Key) => number;
}

const READ_BYTES = 4 * 1024 * 1024;
const FIRST_READ_ROWS = 16;
const MOST_READ_ROWS = 2000;

/** The one way to mend a row: read it from the source now, and make the target's the same. */
export class Refresher {
  readonly #parts: RefresherParts;
  /** Learnt from each table's largest recent row, to bound a read in bytes. */
  readonly #readRows = new WeakMap<KeyedShape, number>();

  constructor(parts: RefresherParts) {
    this.#parts = parts;
  }

  /** Must run in the lane that owns the keys. Gives the faults of the rows that it parked, by key id. */
  async refresh(
    writer: SinkWriter,
    { table, items, mark }: RefreshRequest,
    signal: AbortSignal,
  ): Promise<Map<string, Fault>> {
    const { tables, gate, parking, cascades } = this.#parts;
    const parked = new Map<string, Fault>();
    for (let done = 0; done < items.length; ) {
      const shape = tables.current(table);
      if (!shape) {
        tables.missed(table);
        break;
      }
      const some = items.slice(done, done + (this.#readRows.get(shape) ?? FIRST_READ_ROWS));
      done += some.length;
      const refused = await gate.shared(async () => {
        const writes = await this.#read(
          shape,
          some.map(({ key }) => key),
          mark,
          signal,
        );
        cascades.noteInserts(some.flatMap(({ image }) => image ?? []));
        return this.#write(writer, writes, some);
      });
      const clashing = [...refused].filter(([, fault]) => fault.kind === 'clash').map(([write]) => write);
      for (const write of clashing) refused.delete(write);
      parking.reject(refused);
      if (clashing.length > 0) {
        // The holders belong to other lanes, so all of those stand still meanwhile.
        await gate.exclusive(async () => {
          const read = (keys: readonly Key[]) => this.#read(shape, keys, true, signal);
          const outcome = await settleClashes(
            writer,
            clashing.map(({ key }) => key),
            read,
          );
          parking.settle(outcome.written);
          parking.reject(outcome.refused);
          for (const [write, fault] of outcome.refused) refused.set(write, fault);
        });
      }
      for (const [{ key }, fault] of refused) parked.set(keyId(key), fault);
    }
    return parked;
  }

  async #read(shape: KeyedShape, keys: readonly Key[], mark: boolean, signal: AbortSignal): Promise<Write[]> {
    const { marks, visibility, source, cascades, versionOf } = this.#parts;
    const read = async () => {
      await visibility.wait(signal);
      return source.read(shape, keys);
    };
    const relays = cascades.relays(shape.name);
    const rows = await (mark || relays ? marks.around(shape.name, keys.map(keyId), read) : read());
    const largest = rows.reduce((bytes, row) => Math.max(bytes, rowBytes(row)), 1);
    const grown = Math.min(MOST_READ_ROWS, 4 * (this.#readRows.get(shape) ?? FIRST_READ_ROWS));
    this.#readRows.set(shape, Math.min(grown, Math.ceil(READ_BYTES / largest)));
    const found = new Map(rows.map((row) => [keyId(keyOf(shape, row)), row]));
    const writes = keys.map((key) => ({
      shape,
      key,
      row: found.get(keyId(key)) ?? null,
      version: versionOf(shape, key),
      streamed: false,
    }));
    if (relays) await cascades.noteRefresh(shape, writes);
    return writes;
  }

  /** A row that the target has just refused is not offered again. */
  async #write(
    writer: SinkWriter,
    writes: readonly Write[],
    items: readonly RefreshItem[],
  ): Promise<Map<Write, Fault>> {
    const known = new Map<Write, Fault>();
    for (const [index, write] of writes.entries()) {
      const { image, fault } = items[index] as RefreshItem;
      if (fault && JSON.stringify(image?.row) === JSON.stringify(write.row)) known.set(write, fault);
    }
    const fresh = writes.filter((write) => !known.has(write));
    const refused = await writeAround(writer, fresh);
    this.#parts.parking.settle(fresh.filter((write) => !refused.has(write)));
    return new Map([...known, ...refused]);
  }
}
