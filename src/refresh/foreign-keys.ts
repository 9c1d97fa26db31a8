import type { Schemas } from '../change/catalog.ts';
import type { Position } from '../change/change-log.ts';
import type { ForeignKey } from '../change/table.ts';

const NONE: readonly ForeignKey[] = [];

/**
 * The foreign keys whose cascades can reach a selected table. A stream that is behind needs keys that the source has
 * since dropped, so one is kept until the stream passes its DROP. A stale one only costs a needless refresh.
 */
export class ForeignKeys {
  /** Covers every statement whose outcome the keys may show. */
  learntAt: Position | null = null;
  /** `owner` is the table that it was described with, and `since` the `learntAt` when it was first seen. */
  readonly #known = new Map<string, { key: ForeignKey; owner: string; since: Position }>();
  #byParent = new Map<string, ForeignKey[]>();
  #byChild = new Map<string, ForeignKey[]>();

  /** `lookups` are the children that take their shard from a parent, which moves them as a cascade would. */
  learn(
    catalogs: readonly Schemas[],
    lookups: readonly ForeignKey[],
    isSelected: (table: string) => boolean,
    head: Position,
  ): void {
    this.learntAt = head;
    for (const [id, { owner }] of this.#known)
      if (!catalogs.some((schemas) => schemas.has(owner))) this.#known.delete(id);
    for (const schemas of catalogs) {
      for (const { name: owner, foreignKeys, upstream } of schemas.values()) {
        for (const key of [...foreignKeys, ...(upstream?.keys ?? [])]) {
          const id = JSON.stringify(key);
          if (!this.#known.has(id)) this.#known.set(id, { key, owner, since: head });
        }
      }
    }
    const acting = [...this.#known.values().map(({ key }) => key), ...lookups].filter(
      (key) => key.actsOnDelete || key.actsOnUpdate,
    );
    const byChild = Map.groupBy(acting, ({ child }) => child);
    const reaching = new Set([...byChild.keys()].filter(isSelected));
    for (const table of reaching) for (const { parent } of byChild.get(table) ?? NONE) reaching.add(parent);
    const relevant = acting.filter(({ child }) => reaching.has(child));
    this.#byParent = Map.groupBy(relevant, ({ parent }) => parent);
    this.#byChild = Map.groupBy(relevant, ({ child }) => child);
  }

  /** Gives the position since which each known foreign key of that name has been known. */
  forget(child: string, name: string): Position[] {
    const matches = [...this.#known].filter(
      ([, { key }]) => key.child === child && key.name.toLowerCase() === name.toLowerCase(),
    );
    for (const [id] of matches) this.#known.delete(id);
    return matches.map(([, { since }]) => since);
  }

  get isEmpty(): boolean {
    return this.#byParent.size === 0;
  }

  get hasRelays(): boolean {
    return this.#byParent.keys().some((table) => this.#byChild.has(table));
  }

  from(parent: string): readonly ForeignKey[] {
    return this.#byParent.get(parent) ?? NONE;
  }

  into(child: string): readonly ForeignKey[] {
    return this.#byChild.get(child) ?? NONE;
  }

  /** The columns by which cascades reach this table. */
  referringColumns(table: string): string[] {
    return this.into(table).flatMap(({ columns }) => columns);
  }

  isChild(table: string): boolean {
    return this.#byChild.has(table);
  }

  /** Whether a cascade can pass through this table to another level. */
  relays(table: string): boolean {
    return this.#byChild.has(table) && this.#byParent.has(table);
  }

  descendants(table: string): Set<string> {
    const found = new Set(this.from(table).map(({ child }) => child));
    for (const name of found) for (const { child } of this.from(name)) found.add(child);
    return found;
  }
}
