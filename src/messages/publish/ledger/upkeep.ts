import type { Schemas } from '../../../change/catalog.ts';
import type { Position, SchemaChange } from '../../../change/change-log.ts';
import { columnIndex, type ForeignKey, type KeyedShape } from '../../../change/table.ts';
import { levelAroundForeignKeys } from '../../../refresh/altered-foreign-keys.ts';
import { ForeignKeys } from '../../../refresh/foreign-keys.ts';
import type { Kit } from '../kit.ts';
import { noteLedger } from './opening.ts';
import { RecordLayout } from './records.ts';
import { hasSuspects } from './suspects.ts';

type UpkeepParts = Pick<Kit, 'source' | 'tables' | 'selection' | 'settings' | 'store' | 'notebook' | 'journal'> & {
  readonly position: () => Position;
};

/** Keeps the ledger in step with the tables, and orders the scans and prunes that this takes. It works in turns. */
export class Upkeep {
  readonly keys = new ForeignKeys();
  readonly #parts: UpkeepParts;
  #layouts = new WeakMap<KeyedShape, RecordLayout>();
  #links = '';
  /** Covers every statement whose outcome the foreign keys show. */
  #learntAt: Position | null = null;

  constructor(parts: UpkeepParts) {
    this.#parts = parts;
  }

  layoutOf(shape: KeyedShape): RecordLayout {
    let layout = this.#layouts.get(shape);
    if (!layout) {
      const up = this.keys.into(shape.name).map(({ columns }) => columns);
      layout = new RecordLayout(shape, { up, down: this.keys.from(shape.name).map((key) => key.parentColumns) });
      this.#layouts.set(shape, layout);
    }
    return layout;
  }

  /** Null for a table that is left out, gone or held. */
  published(table: string): KeyedShape | null {
    const { tables } = this.#parts;
    return tables.notes.get(table)?.dropped === false ? tables.current(table) : null;
  }

  /** `head` was asked for after the tables were described. */
  review(schemas: Schemas, head: Position): void {
    const { source, selection, tables, notebook } = this.#parts;
    this.keys.learn([schemas], [], (table) => selection.rulesFor(table) !== null);
    if (this.#learntAt === null || source.log.covers(head, this.#learntAt)) this.#learntAt = head;
    const links = JSON.stringify(
      [...tables.notes.keys()].map((table) => this.keys.into(table).concat(this.keys.from(table))),
    );
    if (links !== this.#links) this.#layouts = new WeakMap();
    this.#links = links;
    for (const table of tables.notes.keys()) this.#reviewLayout(table);
    const { id = '', forgotten = [] } = notebook.ledger ?? {};
    const back = forgotten.filter((table) => tables.notes.has(table));
    for (const table of back) this.prune(table);
    if (back.length > 0) noteLedger(this.#parts, { id, forgotten: forgotten.filter((table) => !back.includes(table)) });
  }

  /** Before the tables' notes follow the statement. */
  follow({ effects }: SchemaChange, position: Position): void {
    const { source, store } = this.#parts;
    const missed = (table: string) => {
      if (this.published(table)) this.#copy(table);
      this.prune(table);
    };
    const wasLearnt = this.#learntAt !== null && source.log.covers(this.#learntAt, position);
    levelAroundForeignKeys({ foreignKeys: this.keys, isQueued: hasSuspects(store), missed }, effects, wasLearnt);
  }

  /** Every row that it has from here on comes through the log. */
  emptied(table: string): void {
    const shape = this.published(table);
    if (shape) this.#parts.tables.update(table, { ledger: this.#noteOf(shape, true, false) });
  }

  /** A copy that was not exact may have published rows that a cascade had since changed, or missed those it went through. */
  copied(table: string, isExact: boolean): void {
    const { tables } = this.#parts;
    const { ledger } = tables.notes.get(table) ?? {};
    if (!ledger) return;
    if (!ledger.filled) tables.update(table, { ledger: { ...ledger, filled: true, lacking: false } });
    if (ledger.linked && !isExact) for (const name of this.#from(table)) this.prune(name);
  }

  /** Has each of the table's records checked against the source. A prune that is under way ends first. */
  prune(table: string): void {
    const { tables } = this.#parts;
    const note = tables.notes.get(table);
    if (!note || note.dropped || note.prune?.again) return;
    tables.update(table, { prune: note.prune ? { ...note.prune, again: true } : { after: null, again: false } });
  }

  /** For a cascade whose rows cannot be found one by one, in these tables. */
  level(names: Iterable<string>, isUpdate: boolean): void {
    for (const table of names) {
      const shape = this.published(table);
      if (shape && isUpdate && this.keys.into(table).some((key) => rekeys(shape, key))) this.#copy(table);
      this.prune(table);
    }
  }

  /** A scan that only records rows would take what this cascade changed in them for published. */
  beforeCascade({ child }: ForeignKey, isUpdate: boolean): void {
    for (const table of this.#from(child)) {
      const { ledger, copy } = this.#parts.tables.notes.get(table) ?? {};
      const changesRows = () => isUpdate || this.keys.into(table).some((key) => key.nullsOnDelete);
      if (copy?.having && !ledger?.filled && changesRows()) this.#copy(table);
    }
  }

  #from(table: string): Set<string> {
    return this.keys.descendants(table).add(table);
  }

  #copy(table: string, having: readonly string[] | null = null): void {
    this.#parts.tables.orderCopy(table, this.#parts.position(), having);
  }

  #reviewLayout(table: string): void {
    const { tables, settings, store } = this.#parts;
    const [shape, note] = [this.published(table), tables.notes.get(table)];
    if (!shape || !note || note.ledger?.layout === this.layoutOf(shape).id) return;
    const copiesNothing = settings.snapshot.mode === 'never';
    // A key's types are noted with its first message.
    const lacking = note.ledger?.lacking ?? (copiesNothing || Object.keys(note.keyTypes).length > 0);
    const ledger = this.#noteOf(shape, false, lacking);
    tables.update(table, { ledger });
    const awaitsCheck = note.ledger?.linked && (note.prune !== null || hasSuspects(store));
    if (awaitsCheck) this.#copy(table);
    else if (ledger.linked || !copiesNothing || note.copy) this.#copy(table, []);
    if (note.ledger) this.prune(table);
  }

  #noteOf(shape: KeyedShape, filled: boolean, lacking: boolean) {
    const { id, linkLayout } = this.layoutOf(shape);
    return { layout: id, linked: linkLayout !== undefined, filled, lacking };
  }
}

/** Whether an update that cascades by this foreign key gives the rows other keys. */
export const rekeys = (shape: KeyedShape, key: ForeignKey): boolean =>
  key.actsOnUpdate && key.columns.some((name) => shape.key.includes(columnIndex(shape, name)));
