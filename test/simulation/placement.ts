import type { Random } from './random.ts';
import { type Cells, type Design, parentOf, type Reference, type Tables } from './tables.ts';

/** A table with no rule goes whole to every shard. With `through`, the column is the parent's. */
export interface ShardRule {
  readonly column: string;
  readonly through: Reference | null;
}

/** A column that never holds NULL, and that an update can change. */
export const REGION = 'region';

/** Which shard each row belongs on. It shares no code with the engine's router. */
export class Placement {
  readonly shards: number;
  readonly rules = new Map<string, ShardRule>();

  /** Each table draws its rule by itself, so children often lie on other shards than their parents. */
  constructor(shards: number, designs: readonly Design[], random: Random) {
    this.shards = shards;
    for (const { name, key, references } of shards > 1 ? designs : []) {
      const own = [key[0], REGION, REGION].map((column) => ({ column, through: null }));
      const byParent = references.flatMap((through) => [
        { column: REGION, through },
        { column: REGION, through },
        { column: through.columns[0], through: null },
      ]);
      if (random.chance(0.9)) this.rules.set(name, random.pick([...own, ...byParent]));
    }
  }

  /** The first value of each shard but the first. */
  get bounds(): string[] {
    return ['2000', '3000'].slice(0, this.shards - 1);
  }

  /** `unplaced` when the row's shard key is NULL, or it has no parent to take one from. */
  of(tables: Tables, table: string, row: Cells, shard: number): 'here' | 'elsewhere' | 'unplaced' {
    const rule = this.rules.get(table);
    if (!rule) return 'here';
    const value = (rule.through ? parentOf(tables, rule.through, row) : row)?.[rule.column] ?? null;
    if (value === null) return 'unplaced';
    return this.bounds.filter((bound) => bound <= value).length === shard ? 'here' : 'elsewhere';
  }

  toString(): string {
    const rules = [...this.rules].map(
      ([table, { column, through }]) => `${table} by ${through ? `${through.parent}.` : ''}${column}`,
    );
    return rules.length > 0 ? `${this.shards} (${rules.join(', ')})` : `${this.shards}`;
  }
}
