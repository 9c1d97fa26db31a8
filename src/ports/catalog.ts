import type { SchemaChange } from '../model/change.ts';
import type { Problem } from '../model/fault.ts';
import type { SchemaColumn, Schemas, TableSchema, TargetOnlyContent } from '../model/table.ts';

/** Describes the tables of one database. */
export interface Catalog {
  /**
   * Reads every base table's definition. An unchanged table keeps its object. Calls run one at a time. If `only` names a
   * table, the others may be left as they were last described.
   */
  describe(only?: string): Promise<Schemas>;
  /** The result of the last `describe`. */
  readonly tables: Schemas;
  hasRows(table: string): Promise<boolean>;
  estimateRows(): Promise<ReadonlyMap<string, number>>;
  /** Whether no row has a NULL in these columns, and no two rows share their values. */
  identifiesRows(table: string, columns: readonly string[]): Promise<boolean>;
  /** Gives a case-insensitive target the source's table names. If two differ only in case, the first wins. */
  spellAs?(tables: readonly string[]): void;
}

/** A problem that needs an operator but does not stop replication. */
export type Notice = Problem;

/** Changes the target's tables to match the source's. `key` is the configured key, which gets a unique index. */
export interface TableEditor {
  /** Creates the table as the source defines it now, with stamp columns. False if the source has no such table. */
  create(table: string, key: readonly string[] | null): Promise<boolean>;
  /**
   * Gives the table the definition that `create` would. The caller then prunes it and copies its rows.
   * - Columns, indexes and triggers that only the target has are kept.
   * - Rows are kept too, unless the table has none of those and is not `adopted`. The default is adopted.
   * - What cannot be kept in the table is moved aside, with a notice.
   * - If the target refuses the new definition, the table keeps its old one, with a notice.
   * - If the source has no such table, it is dropped. One with target-only content is left instead, with a notice.
   */
  rebuild(table: string, key: readonly string[] | null, adopted?: boolean): Promise<void>;
  /** What the target's table has that the source cannot supply again. */
  holdings?(table: string, adopted: boolean): Promise<TargetOnlyContent>;
  /** Whether the last `rebuild` left the table unchanged because the source had no such table. */
  isLeft?(table: string): boolean;
  /** Frees the table's name. A table with target-only data is moved aside, with a notice. Any other is dropped. */
  retire?(table: string, adopted: boolean): Promise<void>;
  /** For a table that a replayed statement created: adds what `create` would add, such as the stamp columns. */
  complete(table: string, key: readonly string[] | null): Promise<void>;
  /**
   * May drop indexes that are cheaper to build once the table has about this many rows, after `note` has saved them. It
   * drops only from an empty table that it has created, and only indexes that no constraint needs and that it can add.
   */
  dropIndexes?(table: string, rows: number, note: (indexes: readonly string[]) => Promise<void>): Promise<void>;
  /** Adds those of the noted indexes that the table lacks. */
  addIndexes?(table: string, indexes: readonly string[]): Promise<void>;
  drop(table: string): Promise<void>;
  truncate(table: string): Promise<void>;
  replay(change: SchemaChange): Promise<void>;
  /** Gives the target's database the source's default charset, which replayed statements rely on. */
  mirrorDefaults(): Promise<void>;
  /**
   * Makes the wanted views equal to the source's, and drops the `mirrored` views that the source no longer has. Returns
   * the source's views, and a sentence for each view that it could not create or drop.
   */
  mirrorViews(
    wants: (view: string) => boolean,
    mirrored: readonly string[],
  ): Promise<{ views: string[]; failures: string[] }>;
  /**
   * Clears the notices that an operator has dealt with. The first time that it sees one of the `mirrored` tables, it
   * records which parts of that table came from the source. It changes nothing on the target.
   */
  review?(mirrored: readonly string[]): Promise<void>;
  /** Reports what the editor has left out or moved aside, and what the target has refused. */
  notices?(): readonly Notice[];
}

/** Changes the target's tables using only logged statements. Tables have the source's names. */
export interface StatementRunner extends Pick<TableEditor, 'complete' | 'drop' | 'truncate'> {
  /** Why running the statement on the target would not do what it did on the source, or null. */
  obstacleTo(change: SchemaChange): Promise<string | null>;
  /** Why skipping the statement could make these tables' rows differ from the source's, or null. */
  whyNeeded(change: SchemaChange, schemas: Schemas): Promise<string | null>;
  /** Whether the statement defines a cascading foreign key. */
  addsCascade(change: SchemaChange): boolean;
  run(change: SchemaChange): Promise<void>;
  /** Applies the statement to the wanted views. Returns a sentence if the target refuses. */
  runOnViews(change: SchemaChange, wants: (view: string) => boolean): Promise<string | null>;
  /** Hashes the tables' definitions, and with `rows` their contents. First waits for any running statement. */
  fingerprint(tables: readonly string[], rows: boolean): Promise<string>;
}

/** Builds the SQL that fixes a finding, in the target's dialect. */
export interface Remedies extends ColumnRemedies {
  addUniqueKey(table: string, columns: readonly string[]): string;
  allowNull(table: string, column: SchemaColumn): string;
}

/** A column of the source that the target lacks, or whose values the target's column may refuse. */
export interface ColumnGap {
  readonly from: SchemaColumn;
  readonly to: SchemaColumn | undefined;
  /** The target's type is wide enough, and the only problem is that it refuses NULL. */
  readonly typeFits: boolean;
}

export interface ColumnRemedies {
  /** One statement that makes the target's table accept every value of these columns. */
  closeGaps(source: TableSchema, target: TableSchema, gaps: readonly ColumnGap[]): string;
}
