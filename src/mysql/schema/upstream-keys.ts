import type { ForeignKey, Upstream } from '../../change/table.ts';
import { type Bytes, utf8Bytes, utf8Text } from '../../change/value.ts';
import type { Connection } from '../connection.ts';
import { quoteBytes } from '../sql.ts';

type Place = readonly [database: Bytes, table: Bytes];

/** A rule that the server hides is taken to act: that costs some reads, where the other guess would lose rows. */
export const ruleActs = (rule: string | null | undefined): boolean => rule !== 'RESTRICT' && rule !== 'NO ACTION';

/** It stops where a chain comes back to this database, whose keys are known. */
export async function readUpstream(connection: Connection, parents: readonly Place[]): Promise<Upstream> {
  const own = utf8Bytes(connection.wire.address.database);
  const nameOf = ([database, table]: Place) => utf8Text(database === own ? table : `${database}.${table}`);
  const places = new Map(parents.map((place) => [nameOf(place), place]));
  const keys: ForeignKey[] = [];
  const hidden: string[] = [];
  for (const [child, place] of places) {
    const [database, table] = place.map(quoteBytes);
    const parts =
      await connection.rows(`SELECT CONSTRAINT_NAME, COLUMN_NAME, REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME,
      REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = ${database} AND TABLE_NAME = ${table}
      ORDER BY CONSTRAINT_NAME, ORDINAL_POSITION`);
    const rules = await connection.rows(`SELECT CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE
      FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ${database} AND TABLE_NAME = ${table}`);
    if (parts.length === 0) hidden.push(child);
    const foreign = parts.filter((part) => part[3] !== null);
    for (const [name, some] of Map.groupBy(foreign, (part) => part[0] ?? '')) {
      const [, onDelete, onUpdate] = rules.find((rule) => rule[0] === name) ?? [];
      const parent: Place = [some[0]?.[2] ?? '', some[0]?.[3] ?? ''];
      const cells = (at: number) => some.map((part) => utf8Text(part[at] ?? ''));
      const [actsOnDelete, actsOnUpdate] = [ruleActs(onDelete), ruleActs(onUpdate)];
      if (!actsOnDelete && !actsOnUpdate) continue;
      const ends = { child, columns: cells(1), parent: nameOf(parent), parentColumns: cells(4) };
      keys.push({ name: utf8Text(name), ...ends, actsOnDelete, actsOnUpdate });
      if (parent[0] !== own) places.set(nameOf(parent), parent);
    }
  }
  return { keys, hidden };
}
