import type { Fault } from './fault.ts';
import type { TableShape, TargetOnlyContent } from './table.ts';
import { type Row, rowBytes, type Value } from './value.ts';

/** A point in a log between two transactions. Only the log that produced it can interpret it. */
export type Position = string;

/** What can be learnt of a change without decoding its images. Sizes are as `rowBytes` counts them. */
export interface EncodedImages {
  readonly hasBefore: boolean;
  readonly hasAfter: boolean;
  readonly beforeBytes: number;
  readonly afterBytes: number;
  /** The memory that the change keeps alive, if no more than its `after` is read. */
  readonly heldBytes: number;
  /** For an update, the cells whose encodings differ. The others are equal. */
  readonly changed: readonly number[] | undefined;
  /** Some cells of the last image: `after`, or `before` for a delete. */
  pick(indexes: readonly number[]): Value[];
}

/**
 * A change with every cell of its row. An insert has no `before`, and a delete no `after`. A log may decode them only
 * when they are read, and a spread would then lose them. They are declared as accessors so that the compiler says so.
 */
export declare class WholeChange {
  readonly whole: true;
  readonly shape: TableShape;
  get before(): Row | null;
  get after(): Row | null;
  readonly encoded?: EncodedImages;
  /** The commit time by the source's clock, as exactly as the log has it. */
  readonly timeUs: number;
  /** The change was made with foreign key checks off, so it did not cascade. */
  readonly skipsCascades?: true;
}

/** A change that was logged without some of its cells, which are undefined. */
export interface PartialChange {
  readonly whole: false;
  readonly shape: TableShape;
  readonly before: readonly (Value | undefined)[] | null;
  readonly after: readonly (Value | undefined)[] | null;
  readonly encoded?: undefined;
  readonly timeUs: number;
  readonly skipsCascades?: true;
}

export type Change = WholeChange | PartialChange;

export const isInsert = (change: Change): boolean => !(change.encoded?.hasBefore ?? change.before);

/** Roughly what both images cost in memory once they are decoded. */
export function changeBytes(change: Change): number {
  const { encoded } = change;
  return encoded ? encoded.beforeBytes + encoded.afterBytes : rowBytes(change.before) + rowBytes(change.after);
}

export type TableEffect =
  /** `like` names the table whose definition is copied. */
  | { readonly action: 'create'; readonly table: string; readonly like: string | null }
  | { readonly action: 'drop' | 'truncate'; readonly table: string }
  | { readonly action: 'rename'; readonly table: string; readonly from: string }
  | {
      readonly action: 'alter';
      readonly table: string;
      /** What may have changed with no row event: nothing, values in the rows, or which rows exist. */
      readonly changes: 'nothing' | 'values' | 'rows';
      /** Columns that were given a new definition. */
      readonly retyped: readonly string[] | 'all';
      /** Columns that may now hold quite different values, even if they are integers: new, renamed or truncated. */
      readonly refilled?: readonly string[];
      readonly droppedConstraints: readonly string[];
      readonly addsForeignKey?: true;
      /** A statement's renames and drops all use the names from before it, so two columns can swap names. */
      readonly renamedColumns?: readonly (readonly [from: string, to: string])[];
      readonly droppedColumns?: readonly string[];
      /** The table from which this one took rows by a partition exchange. */
      readonly rowsFrom?: string;
    };

export const tablesOf = (effect: TableEffect): string[] =>
  effect.action === 'rename' ? [effect.from, effect.table] : [effect.table];

/** A statement that changes tables or views of the pipeline's database. Other databases' tables are `database.table`. */
export interface SchemaChange {
  /** For people to read. */
  readonly summary: string;
  /** In the order in which they happen. */
  readonly effects: readonly TableEffect[];
  /** `dropped` takes every table with it; `altered` changes the database's defaults. */
  readonly database: 'dropped' | 'altered' | null;
  readonly changesViews: boolean;
  /** What a `TableEditor` needs to run it again; opaque to the engine. */
  readonly script: string;
  /**
   * Tables in other databases whose foreign keys or names the statement may have changed, or another database that it
   * dropped. A log lists only the tables that its reader wants. It reports such a statement even if that changes
   * nothing in the pipeline's database.
   */
  readonly elsewhere?: { readonly tables: readonly string[]; readonly droppedDatabase: string | null };
}

/**
 * Committed changes, in log order. A batch holds whole transactions, or one slice of a large one. A quiet
 * source gives an empty batch at each heartbeat.
 */
export interface LogBatch {
  readonly changes: readonly Change[];
  /** A batch with a schema change has no row changes, and no other transaction. */
  readonly schemaChange: SchemaChange | null;
  /** Says why some committed rows are not in the log. Every table must then be compared with its source. */
  readonly unloggedRows: string | null;
  /** Narrows `unloggedRows` to these tables, where the log can tell. */
  readonly unloggedTables?: readonly string[];
  /** The end of the last transaction that the batch touches. */
  readonly position: Position;
  /** False while that transaction has more to come; reading cannot resume at `position` until then. */
  readonly resumable: boolean;
  /** A lower bound on the age of the batch's first transaction when the log yielded it. 0 for a heartbeat. */
  readonly ageMs: number;
  /** Progress through a large transaction. `totalBytes` is null until all of it has been received. */
  readonly large: { readonly doneBytes: number; readonly totalBytes: number | null } | null;
  /** Only from a log that merges several. */
  readonly merged?: {
    /** The index of the source that the batch comes from, and the position in that source's own log. */
    readonly member: number;
    readonly position: Position;
    /** How far behind the slowest source is. `trouble` says why a source cannot be read. */
    readonly lagMs: number;
    readonly trouble: Fault | null;
  };
}

/** Whether the batch says only that the source is alive, and how far its log goes. */
export const isEmptyBatch = ({ changes, schemaChange, unloggedRows, resumable }: LogBatch): boolean =>
  resumable && changes.length === 0 && schemaChange === null && unloggedRows === null;

/** The age of a batch after it has waited in a queue. A heartbeat's age stays 0. */
export const ageAfter = (batch: LogBatch, waitedMs: number): number =>
  batch.ageMs === 0 && isEmptyBatch(batch) ? 0 : batch.ageMs + waitedMs;

export interface Swap {
  /** The name that is taken over. It also identifies the table that had it before the statement. */
  readonly table: string;
  /** The earlier name of the table that has it afterwards. */
  readonly incoming: string;
}

/** Each name that a statement's renames give to another table, whether or not it was in use. */
export function swapsOf(effects: readonly TableEffect[]): Swap[] {
  const origins = new Map<string, string>();
  for (const effect of effects) {
    if (effect.action !== 'rename') continue;
    const origin = origins.get(effect.from) ?? effect.from;
    origins.delete(effect.from);
    origins.set(effect.table, origin);
  }
  return [...origins].flatMap(([table, incoming]) => (table === incoming ? [] : [{ table, incoming }]));
}

export const holdsData = (holdings: TargetOnlyContent): boolean => holdings === 'defaults' || holdings === 'values';

/**
 * Whether a target table keeps its name when the source swaps another table in for it. It does if it has target-only
 * content, which would otherwise leave with the old table. But target-only data follows its rows if the incoming table
 * is not a copy of them: that is, if it is empty, as in a rotation, or has target-only values itself.
 */
export function staysInPlace(table: TargetOnlyContent, incoming: TargetOnlyContent, isIncomingEmpty: boolean): boolean {
  return table !== 'nothing' && incoming !== 'values' && !(holdsData(table) && isIncomingEmpty);
}
