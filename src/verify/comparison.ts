import { Fault } from '../change/fault.ts';
import { type Key, keyId, keyOf } from '../change/key.ts';
import type { RowStore } from '../change/row-store.ts';
import { respell, sameValue } from '../change/same-value.ts';
import { type Column, type KeyedShape, narrowShape, pick } from '../change/table.ts';
import type { Row } from '../change/value.ts';
import type { Share } from '../replicate/router.ts';

/** Compares source rows of one shape with the target, by the columns that both sides have. */
export class Comparison {
  /** The shape in which the target is read. */
  readonly shape: KeyedShape;
  readonly #indexes: readonly number[];

  /** `common` is in lower case. */
  constructor(source: KeyedShape, common: readonly string[]) {
    this.shape = narrowShape(
      source,
      source.copied.filter((index) => common.includes((source.columns[index] as Column).name.toLowerCase())),
    );
    this.#indexes = this.shape.columns.map((column) => source.columns.indexOf(column));
  }

  /** A source row's compared cells, in the target's shape. */
  cells(row: Row): Row {
    return pick(row, this.#indexes);
  }

  /** A key that was read from the target, as the source spells it. */
  sourceKey(key: Key): Key {
    return key.map((cell, at) => respell(this.shape.columns[at] as Column, cell));
  }

  /** By key id. */
  async readTarget(target: Pick<RowStore, 'read'>, keys: readonly Key[]): Promise<Map<string, Row>> {
    const rows = await target.read(this.shape, keys);
    return new Map(rows.map((row) => [keyId(this.sourceKey(keyOf(this.shape, row))), row]));
  }

  agrees(share: Share | null | undefined, stored: Row | undefined): boolean {
    if (share instanceof Fault) return false;
    if (!share || share === 'elsewhere') return stored === undefined;
    return (
      stored !== undefined &&
      this.shape.columns.every((column, at) =>
        sameValue(column, share[this.#indexes[at] as number] ?? null, stored[at] ?? null),
      )
    );
  }
}
