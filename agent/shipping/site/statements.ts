import type { Schemas } from '../../../src/change/catalog.ts';
import type { SchemaChange, TableEffect } from '../../../src/change/change-log.ts';
import type { Selection } from '../../../src/change/selection.ts';
import { actingKeys } from '../../../src/unaided/cascade-rules.ts';

const statement = (summary: string, parts: Partial<SchemaChange>): SchemaChange => ({
  summary,
  effects: [],
  database: null,
  changesViews: false,
  script: JSON.stringify({ action: 'none' }),
  ...parts,
});

/** Does nothing. The engine asks for what follows a statement only once all before it has landed and been saved. */
export const BARRIER = statement('a drain', { changesViews: true });

export const dropOf = (table: string) => statement(`DROP TABLE ${table}`, { effects: [{ action: 'drop', table }] });

/** The engine passes over it if the table exists. */
export const createOf = (table: string, script: string) =>
  statement(`CREATE TABLE ${table}`, { effects: [{ action: 'create', table, like: null }], script });

/**
 * A feed's statement as this site can follow it, or null. Whatever a statement does to rows, the feed sends a copy of
 * those tables after it. So only a rename of a cascade's parent can need a person: the site's foreign key must follow.
 */
export function forSite(
  change: SchemaChange,
  selection: Selection,
  mirrors: boolean,
  schemas: Schemas,
): SchemaChange | null {
  const named = change.effects.flatMap((effect) =>
    effect.action === 'rename' ? [effect.from, effect.table] : effect.table,
  );
  const isRunnable = mirrors && named.every((table) => selection.rulesFor(table));
  const kinds = new Set(change.effects.map(({ action }) => action));
  const movesRows = kinds.has('rename') || (kinds.has('alter') && new Set(named).size > 1);
  const renamesParent =
    kinds.has('rename') && actingKeys(schemas, selection).some(({ parent }) => named.includes(parent));
  if (movesRows && !isRunnable && !renamesParent) return null;
  const effects = change.effects.map(
    (effect): TableEffect =>
      effect.action === 'alter' && effect.changes !== 'nothing'
        ? { ...effect, changes: 'values', refilled: [] }
        : effect,
  );
  return { ...change, effects };
}
