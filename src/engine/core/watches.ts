import type { Change } from '../../model/change.ts';
import { type Key, keyId } from '../../model/key.ts';
import { pick } from '../../model/table.ts';
import type { Tables } from './tables.ts';

/** Watches some rows of a table, and notes which of them change. */
export class Watch {
  readonly table: string;
  readonly #ids: ReadonlySet<string>;
  readonly #touched = new Set<string>();
  #allTouched = false;

  constructor(table: string, keys: readonly Key[]) {
    this.table = table;
    this.#ids = new Set(keys.map(keyId));
  }

  isTouched(id: string): boolean {
    return this.#allTouched || this.#touched.has(id);
  }

  touchAll(): void {
    this.#allTouched = true;
  }

  touch(key: Key): void {
    const id = keyId(key);
    if (this.#ids.has(id)) this.#touched.add(id);
  }

  noteChanges(changes: readonly Change[], tables: Tables): void {
    for (const change of changes) {
      if (change.shape.name !== this.table) continue;
      const { shape, before, after } = change;
      const keyed = tables.keyed(shape);
      for (const image of [before, after]) {
        const key = image && keyed && pick(image, keyed.key);
        if (key && !key.includes(undefined)) this.touch(key as Key);
        else if (image && (!keyed || image === before || !before || key?.some((cell) => cell !== undefined)))
          this.touchAll();
      }
    }
  }
}

/** The active watches, which the stream and refreshes report changes to. With none, reporting costs nothing. */
export class Watches {
  readonly #active = new Set<Watch>();
  readonly #tables: Tables;

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  add(watch: Watch): Disposable {
    this.#active.add(watch);
    return { [Symbol.dispose]: () => this.#active.delete(watch) };
  }

  noteChanges(changes: readonly Change[]): void {
    for (const watch of this.#active) watch.noteChanges(changes, this.#tables);
  }

  noteRefresh(table: string, keys: readonly Key[]): void {
    for (const watch of this.#active) if (watch.table === table) for (const key of keys) watch.touch(key);
  }

  touchAll(): void {
    for (const watch of this.#active) watch.touchAll();
  }
}
