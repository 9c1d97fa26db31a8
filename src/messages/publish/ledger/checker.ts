import type { Provenance } from '../../../change/envelope.ts';
import { type Key, keyId, keyOf } from '../../../change/key.ts';
import { ReadSize } from '../../../change/read-size.ts';
import type { KeyedShape } from '../../../change/table.ts';
import type { Row } from '../../../change/value.ts';
import { abortable } from '../../../change/waiting.ts';
import type { Kit } from '../kit.ts';
import type { Marks } from '../marks.ts';
import { cellsOf, type RowSender } from '../row-sender.ts';
import { MOST_LEVELS } from './cascades.ts';
import type { Ledger, Watch } from './ledger.ts';
import { type LedgerRecord, parseRecord } from './records.ts';
import type { Origin } from './suspects.ts';

/** One row to look at. */
export interface Doubt {
  readonly key: Key;
  /** None for a row that a cascade has brought under this key, which is published whatever it holds. */
  readonly records: readonly LedgerRecord[];
}

const MOST_READ_ROWS = 500;

/**
 * Compares records with the source, and publishes the difference. It acts on a read only once the stream has passed it,
 * and leaves to the stream the rows that came meanwhile. So it needs no marks, and holds back no change.
 */
export class Checker {
  readonly #kit: Kit;
  readonly #ledger: Ledger;
  readonly #sender: RowSender;
  readonly #marks: Marks;
  readonly #size = new ReadSize(MOST_READ_ROWS);

  constructor(kit: Kit, ledger: Ledger, sender: RowSender, marks: Marks) {
    this.#kit = kit;
    this.#ledger = ledger;
    this.#sender = sender;
    this.#marks = marks;
  }

  /** `origin` is null in a prune, which may also meet records of an earlier layout whose rows have not changed. */
  async check(table: string, doubts: readonly Doubt[], origin: Origin | null, signal: AbortSignal): Promise<void> {
    for (let left = doubts; left.length > 0; ) {
      const shape = this.#ledger.upkeep.published(table);
      if (!shape) return;
      left = await this.#attempt(shape, left, origin, signal);
    }
  }

  /** Gives those that are still open. */
  async #attempt(shape: KeyedShape, doubts: readonly Doubt[], origin: Origin | null, signal: AbortSignal) {
    const { source, tables, journal, progress, visibility } = this.#kit;
    const { upkeep } = this.#ledger;
    const { keyLayout, narrow } = upkeep.layoutOf(shape);
    const isReadable = ({ key, records }: Doubt) =>
      key.length === shape.key.length && records.every((record) => record.keyLayout === keyLayout);
    const keysOf = (some: readonly Doubt[]) => some.filter(isReadable).map(({ key }) => key);
    const byKey = (read: KeyedShape, rows: Row[]) => new Map(rows.map((row) => [keyId(keyOf(read, row)), row]));
    const copy = tables.copies.get(shape.name);
    using watch = this.#ledger.watch(shape.name, keysOf(doubts));
    await visibility.wait(signal);
    const brief = byKey(narrow, await abortable(source.rows.read(narrow, keysOf(doubts)), signal));
    const [settled, gone, changed]: [Doubt[], Doubt[], Doubt[]] = [[], [], []];
    for (const doubt of doubts) {
      const row = isReadable(doubt) ? brief.get(keyId(doubt.key)) : undefined;
      const name = row && upkeep.layoutOf(narrow).nameOf(row);
      const agrees = doubt.records.length > 0 && doubt.records.every((record) => record.name === name);
      (agrees ? settled : row ? changed : gone).push(doubt);
    }

    let due = gone;
    do {
      const some = changed.splice(0, this.#size.rowsFor(shape));
      const rows = some.length > 0 ? await abortable(source.rows.read(shape, keysOf(some)), signal) : [];
      if (rows.length > 0) this.#size.learn(shape, rows);
      due = [...due, ...some];
      await progress.reached(await abortable(source.log.head(), signal), signal);
      await journal.room(signal);
      const marked = await journal.turn(() => {
        const isRecopied = (tables.copies.get(shape.name) ?? copy) !== copy;
        if (watch.isStale || isRecopied || upkeep.published(shape.name) !== shape) return null;
        return this.#publish(shape, due, byKey(shape, rows), watch, origin);
      });
      if (marked === null) return [...settled, ...due, ...changed];
      if (marked.length > 0) return [...marked, ...changed];
      due = [];
    } while (changed.length > 0);
    return [];
  }

  /** Gives back the rows that have been published ahead of the stream. */
  #publish(shape: KeyedShape, doubts: readonly Doubt[], rows: Map<string, Row>, watch: Watch, origin: Origin | null) {
    const { journal, bookmark, runtime, touches, tally } = this.#kit;
    const layout = this.#ledger.upkeep.layoutOf(shape);
    const provenance: Provenance = {
      timeUs: runtime.nowMs() * 1000,
      from: 'log',
      position: bookmark.position,
      index: 0,
    };
    const marked: Doubt[] = [];
    const removed: LedgerRecord[] = [];
    const published: Key[] = [];
    for (const doubt of doubts) {
      const { key, records } = doubt;
      if (this.#marks.find(shape.name, key)) {
        marked.push(doubt);
        continue;
      }
      const news = watch.news.get(keyId(key));
      const row = news === undefined ? (rows.get(keyId(key)) ?? null) : null;
      const name = row ? layout.nameOf(row) : (news ?? null);
      const now = name === null ? null : parseRecord(name);
      const outdated = records.filter((record) => record.name !== name);
      // The old key cannot be spelt any more. The table's drift says so.
      const known = outdated.filter((record) => record.keyLayout === layout.keyLayout);
      const routeOf = ({ route }: LedgerRecord) => (route?.[0] === layout.routeLayout ? route?.[1] : undefined);
      const ended = new Set(known.map(routeOf));
      // The stream has ended the one message key that such a row has.
      if (now || (news === null && !layout.routeLayout)) ended.delete(undefined);
      if (now) ended.delete(routeOf(now));
      const twin = row ?? (now && cellsOf(shape, key, routeOf(now)));
      for (const route of ended)
        this.#sender.send(shape, {
          action: 'delete',
          before: cellsOf(shape, key, route),
          after: null,
          twin,
          provenance,
        });

      const hasChanged = (record: LedgerRecord) =>
        record.print?.[1] !== now?.print?.[1] && (origin !== null || record.print?.[0] === layout.linkLayout);
      const isDue = row !== null && (records.length === 0 || ended.size > 0 || known.some(hasChanged));
      const action = records.length === 0 || ended.size > 0 ? 'insert' : 'update';
      if (isDue) this.#sender.send(shape, { action, before: null, after: row, twin: null, provenance });
      if (isDue || (ended.size > 0 && !now)) published.push(key);
      for (const record of outdated) journal.record(record.name, false);
      if (row && name) journal.record(name, true);
      removed.push(...outdated);
    }
    touches.noteKeys(shape.name, published);
    tally.changes += published.length;
    this.#ledger.cascades.noteRecords(shape.name, removed, MOST_LEVELS, origin);
    return marked;
  }
}

/** One for each row. */
export const doubtsOf = (records: readonly LedgerRecord[]): Doubt[] =>
  [...Map.groupBy(records, ({ keyLayout, key }) => keyLayout + keyId(key)).values()].map((some) => ({
    key: (some[0] as LedgerRecord).key,
    records: some,
  }));
