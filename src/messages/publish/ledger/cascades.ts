import type { Change } from '../../../change/change-log.ts';
import type { Cells } from '../../../change/envelope.ts';
import { columnIndex, type ForeignKey, findColumn, pick, type TableShape } from '../../../change/table.ts';
import type { Row } from '../../../change/value.ts';
import { chunks } from '../../../change/waiting.ts';
import { lowerCased } from '../../../replicate/table-fit.ts';
import type { Kit } from '../kit.ts';
import { ANY_VALUE, columnsTag, comparesPlainly, valuesTag } from './links.ts';
import type { LedgerRecord } from './records.ts';
import { MOST_TAGS, type Origin, queueSuspects, type SuspectsBody } from './suspects.ts';
import { rekeys, type Upkeep } from './upkeep.ts';

type CascadeParts = Pick<Kit, 'journal' | 'store' | 'source' | 'tables' | 'runtime'> & { readonly upkeep: Upkeep };

/** The servers refuse a cascade deeper than this. */
export const MOST_LEVELS = 15;
const TUPLES_AT_ONCE = 200;

/**
 * Names the rows that a cascade may have changed. Too many cost only reads, since the source has the last word.
 *
 * A cascade can pass through a row that the source has since made again, so that it looks unchanged. So a row's dependents
 * are suspected whenever it is, and whenever its record is removed.
 */
export class Cascades {
  readonly #parts: CascadeParts;

  constructor(parts: CascadeParts) {
    this.#parts = parts;
  }

  noteChanges(changes: readonly Change[]): void {
    const { keys } = this.#parts.upkeep;
    if (keys.isEmpty) return;
    const ofParents = changes.filter(
      ({ shape, before, skipsCascades }) => before && !skipsCascades && keys.from(shape.name).length > 0,
    );
    for (const [shape, some] of Map.groupBy(ofParents, (change) => change.shape))
      for (const key of keys.from(shape.name)) this.#follow(key, shape, some);
  }

  /** `levels` is how far below these rows to look. */
  noteRecords(table: string, records: readonly LedgerRecord[], levels: number, origin: Origin | null): void {
    const downs = records.flatMap(({ down }) => down);
    for (const key of downs.length > 0 && levels > 0 ? this.#parts.upkeep.keys.from(table) : []) {
      const tag = columnsTag(key.parentColumns);
      const values = downs.filter((down) => down.startsWith(tag)).map((down) => down.slice(tag.length));
      this.#suspect(key, values, { levels: removes(key) ? levels - 1 : 0 }, false, origin);
    }
  }

  /** For rows of this table that a cascade may have passed through unseen. */
  levelBelow(table: string, isUpdate: boolean): void {
    const { upkeep } = this.#parts;
    upkeep.level(upkeep.keys.descendants(table), isUpdate && upkeep.keys.from(table).some((key) => key.actsOnUpdate));
  }

  #follow(key: ForeignKey, shape: TableShape, changes: readonly Change[]): void {
    const { upkeep } = this.#parts;
    const fits = ({ parentColumns }: ForeignKey) => parentColumns.every((name) => columnIndex(shape, name) >= 0);
    if (!fits(key)) {
      // It was learnt after its columns were renamed, or before.
      const isSame = (other: ForeignKey) => other.child === key.child && other.name === key.name && fits(other);
      if (!upkeep.keys.from(shape.name).some(isSame)) this.#lose(key, true);
      return;
    }
    const indexes = key.parentColumns.map((name) => columnIndex(shape, name));
    const deleted: Cells[] = [];
    const updated: (readonly [old: Cells, now: Cells])[] = [];
    for (const { before, after } of changes) {
      const old = pick(before ?? [], indexes);
      const now = after && pick(after, indexes).map((cell, at) => (cell === undefined ? old[at] : cell));
      if (!now && key.actsOnDelete) deleted.push(old);
      if (now && key.actsOnUpdate && now.some((cell, at) => cell !== old[at])) updated.push([old, now]);
    }
    if ([...deleted, ...updated.map(([old]) => old)].some((tuple) => tuple.includes(undefined))) {
      this.#lose(key, updated.length > 0);
      return;
    }

    const columns = pick(shape.columns, indexes);
    const tagsOf = (tuples: readonly Cells[]) => tuples.flatMap((tuple) => valuesTag(columns, tuple as Row) ?? []);
    this.#suspect(key, tagsOf(deleted), { levels: removes(key) ? MOST_LEVELS : 0 }, false, null);
    const child = upkeep.published(key.child);
    const isRekeyed = child !== null && rekeys(child, key);
    const blinds = isRekeyed ? upkeep.keys.from(key.child).length > 0 : this.#passesOn(key);
    const named = columns.map((column, at) => ({ ...column, name: key.columns[at] as string }));
    for (const some of chunks(updated, TUPLES_AT_ONCE)) {
      const arrivals = isRekeyed ? { columns: named, tuples: some.map(([, now]) => now as Row) } : undefined;
      this.#suspect(key, tagsOf(some.map(([old]) => old)), { levels: 0, blinds, arrivals }, true, null);
    }
  }

  #suspect(
    key: ForeignKey,
    values: string[],
    body: Omit<SuspectsBody, 'tags'>,
    isUpdate: boolean,
    origin: Origin | null,
  ) {
    const { upkeep, source, tables, runtime } = this.#parts;
    if (values.length === 0) return;
    const schema = upkeep.published(key.child) && source.catalog.tables.get(key.child);
    const isComparable = key.columns.every((name) => {
      const column = schema && findColumn(schema, name);
      return !column || comparesPlainly(column);
    });
    if (!schema || !isComparable || values.includes(ANY_VALUE)) return this.#lose(key, isUpdate);
    upkeep.beforeCascade(key, isUpdate);
    const tag = columnsTag(key.columns);
    for (const some of chunks([...new Set(values)], MOST_TAGS)) {
      const tags = [ANY_VALUE, ...some].map((value) => tag + value);
      queueSuspects(this.#parts, key.child, { ...body, tags }, origin ?? { timeMs: Math.round(runtime.nowMs()) });
    }
    tables.changed.notify();
  }

  #lose(key: ForeignKey, isUpdate: boolean): void {
    const { upkeep } = this.#parts;
    upkeep.beforeCascade(key, isUpdate);
    upkeep.level([key.child], isUpdate);
    this.levelBelow(key.child, isUpdate);
  }

  /** Whether the columns that it changes are themselves referred to. */
  #passesOn({ child, columns }: ForeignKey): boolean {
    const changed = lowerCased(columns);
    return this.#parts.upkeep.keys
      .from(child)
      .some((key) => key.actsOnUpdate && lowerCased(key.parentColumns).some((name) => changed.includes(name)));
  }
}

const removes = ({ actsOnDelete, nullsOnDelete }: ForeignKey): boolean => actsOnDelete && !nullsOnDelete;
