import {
  type Cells,
  cellsAt,
  cellsFrom,
  Draft,
  type Effect,
  holderOf,
  idOf,
  parentOf,
  type Reference,
  refersTo,
  type Table,
  type Tables,
} from './tables.ts';

export interface StatementResult {
  readonly tables: Tables;
  /** The statement's own row, then the rows that its cascades changed. */
  readonly effects: readonly Effect[];
}

function lacksParent(tables: Tables, table: Table, row: Cells): boolean {
  return table.design.references.some(
    (reference) => !cellsAt(row, reference.columns).includes(null) && !parentOf(tables, reference, row),
  );
}

/** Changes one row as InnoDB does, with its cascades. Null when a constraint forbids it. */
export function runStatement(tables: Tables, statement: Effect): StatementResult | null {
  const draft = new Draft(tables);
  const effects: Effect[] = [];
  if (!change(draft, statement, effects)) return null;
  const { table, after } = statement;
  return after && lacksParent(draft.tables, draft.tables.get(table), after) ? null : { tables: draft.tables, effects };
}

function change(draft: Draft, effect: Effect, effects: Effect[]): boolean {
  const { table, before, after } = effect;
  const { design } = draft.tables.get(table);
  if (before) draft.put(table, idOf(design, before), null);
  if (after) {
    const present = draft.tables.get(table);
    if (present.rows.has(idOf(design, after)) || holderOf(present, after)) return false;
    draft.put(table, idOf(design, after), after);
  }
  effects.push(effect);
  if (!before) return true;
  return [...draft.tables.values()].every((child) =>
    child.design.references.every(
      (reference) => reference.parent !== table || cascade(draft, child.design.name, reference, effect, effects),
    ),
  );
}

function cascade(
  draft: Draft,
  child: string,
  reference: Reference,
  { before, after }: Effect,
  effects: Effect[],
): boolean {
  const { columns, parentColumns } = reference;
  const values = cellsAt(after ?? {}, parentColumns);
  if (after && String(values) === String(cellsAt(before, parentColumns))) return true;
  const rule = after ? reference.onUpdate : reference.onDelete;
  for (;;) {
    const row = draft.tables
      .get(child)
      .rows.values()
      .find((row) => refersTo(row, reference, before));
    if (!row) return true;
    if (rule === 'restrict') return false;
    const changed = after || rule === 'set null' ? { ...row, ...cellsFrom(columns, values) } : null;
    if (!change(draft, { table: child, before: row, after: changed }, effects)) return false;
  }
}
