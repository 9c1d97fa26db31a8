/** A row by column name. It is replaced, never changed. */
export type Cells = Readonly<Record<string, string | null>>;

export interface Reference {
  readonly columns: readonly string[];
  readonly parent: string;
  readonly parentColumns: readonly string[];
  readonly onDelete: 'cascade' | 'set null' | 'restrict';
  readonly onUpdate: 'cascade' | 'restrict';
}

/** Every table ends with `note`, which each statement sets to a value that no other has used. */
export interface Design {
  readonly name: string;
  readonly columns: readonly string[];
  readonly key: readonly string[];
  /** A nullable column with a unique index. */
  readonly unique: string | null;
  readonly references: readonly Reference[];
}

export interface Table {
  /** On a target, while the first copy has left a plain index out. */
  readonly lacksIndex?: boolean;
  readonly design: Design;
  /** The design's columns, then the added ones. */
  readonly columns: readonly string[];
  readonly rows: ReadonlyMap<string, Cells>;
}

/** A database as of one moment. */
export type Tables = ReadonlyMap<string, Table>;

/** What became of one row. An insert has no `before`, and a delete no `after`. */
export interface Effect {
  readonly table: string;
  readonly before: Cells | null;
  readonly after: Cells | null;
}

export const cellsAt = (row: Cells, columns: readonly string[]) => columns.map((name) => row[name] ?? null);

export const idOf = (design: Design, row: Cells): string => cellsAt(row, design.key).join('/');

export const cellsFrom = (columns: readonly string[], values: readonly (string | null)[]): Cells =>
  Object.fromEntries(columns.map((name, at) => [name, values[at]]));

export function sameCells(a: Cells | null, b: Cells | null, columns: readonly string[]): boolean {
  return a === null || b === null ? a === b : columns.every((name) => (a[name] ?? null) === (b[name] ?? null));
}

export const show = (row: Cells | null): string =>
  row === null
    ? 'no row'
    : `(${Object.entries(row)
        .map(([name, value]) => `${name}=${value}`)
        .join(' ')})`;

/** The rows after a key, in key order. Every key value has the same number of digits. */
export function rowsAfter({ rows }: Table, after: readonly (string | null)[] | null): Cells[] {
  const least = after?.join('/') ?? '';
  return [...rows.keys()]
    .filter((id) => id > least)
    .sort()
    .map((id) => rows.get(id));
}

/** The other row that has this row's unique value. */
export function holderOf({ design, rows }: Table, row: Cells): Cells | undefined {
  const { unique } = design;
  if (unique === null || (row[unique] ?? null) === null) return undefined;
  return rows.values().find((other) => other[unique] === row[unique] && !sameCells(other, row, design.key));
}

export function refersTo(row: Cells, { columns, parentColumns }: Reference, parent: Cells): boolean {
  return columns.every((name, at) => row[name] !== null && row[name] === parent[parentColumns[at]]);
}

export function parentOf(tables: Tables, reference: Reference, row: Cells): Cells | undefined {
  return tables
    .get(reference.parent)
    .rows.values()
    .find((parent) => refersTo(row, reference, parent));
}

/** An open transaction: it copies what it changes, so dropping it takes everything back. */
export class Draft {
  readonly tables: Map<string, Table>;
  readonly #copied = new Set<string>();

  constructor(tables: Tables) {
    this.tables = new Map(tables);
  }

  put(name: string, id: string, row: Cells | null): void {
    const table = this.tables.get(name);
    const rows = this.#copied.has(name) ? (table.rows as Map<string, Cells>) : new Map(table.rows);
    this.#copied.add(name);
    this.tables.set(name, { ...table, rows });
    if (row) rows.set(id, row);
    else rows.delete(id);
  }

  addColumn(name: string, column: string, fill: (id: string) => string | null): void {
    const table = this.tables.get(name);
    this.tables.set(name, { ...table, columns: [...table.columns, column] });
    for (const [id, row] of table.rows) this.put(name, id, { ...row, [column]: fill(id) });
  }
}
