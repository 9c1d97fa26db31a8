import type { EncodedImages } from '../model/change.ts';
import type { Key } from '../model/key.ts';
import type { PackedRows } from '../model/packed-rows.ts';
import type { OldTool } from '../model/settings.ts';
import { findColumn, type KeyedShape, pick, type SchemaColumn, type TableSchema } from '../model/table.ts';
import type { Row, Value } from '../model/value.ts';
import type { RecordNote, TargetRecord } from './target-record.ts';

/** The queries that Tandem needs to run alongside an old tool that stamps the rows it writes. */
export interface OldToolStamps {
  /** The current time by the source's clock. With merged sources, the earliest of their clocks. */
  sourceTimeUs(): Promise<number>;
  /** The table's highest stamp above `floor`, apart from `except`. Gives up after a few seconds. */
  highest(targetTable: string, floor: number, except: readonly number[]): Promise<number | null>;
}

export const UNIT_US: Readonly<Record<OldTool['unit'], number>> = { s: 1_000_000, ms: 1000, us: 1 };

export const stampAt = (timeUs: number, { unit }: OldTool): number => Math.floor(timeUs / UNIT_US[unit]);

/** The old tool's stamp column in a target table. Null unless it exists, is numeric and is not generated. */
export function oldStampColumn(target: TableSchema, { stampColumn }: OldTool): SchemaColumn | null {
  const column = stampColumn === null ? undefined : findColumn(target, stampColumn);
  return column && !column.generated && (column.kind === 'integer' || column.kind === 'decimal') ? column : null;
}

/**
 * Makes one row of the target equal to `row`, or removes it when `row` is null. As with a `WholeChange`, `row` may be
 * decoded only when it is read, and a spread must name it.
 */
export declare class Write {
  readonly shape: KeyedShape;
  readonly key: Key;
  get row(): Row | null;
  /** If set, `row` is this change's `after`, and is not null. */
  readonly encoded?: EncodedImages | undefined;
  /**
   * The indexes of the only cells in which the target's row can differ from `row`. A sink may write just those, unless
   * the target lacks the row.
   */
  readonly changed?: readonly number[] | undefined;
  /** The commit time in microseconds, raised where needed so that versions follow log order. */
  readonly version: number;
  /** A streamed change does not overwrite a row with a higher stamp. A row that was read from the source does. */
  readonly streamed: boolean;
  /** Raises the old tool's stamp to this time, so that the old tool does not overwrite the row with an older one. */
  readonly oldToolUs?: number;
}

export const isRemoval = (write: Write): boolean => !write.encoded && write.row === null;

/** Some cells of a write's row. */
export const cellsOf = (write: Write, indexes: readonly number[]): Value[] =>
  write.encoded?.pick(indexes) ?? pick(write.row as Row, indexes);

/** Rows that were read from the source, all with one version. */
export interface NewRows extends Pick<Write, 'shape' | 'version'> {
  readonly rows: PackedRows;
}

/** One lane's connection. Every call is atomic and idempotent, and has at most one write for each key. */
export interface SinkWriter {
  /** Never changes a row with another key, and never stores a value other than the one given. */
  write(writes: readonly Write[]): Promise<void>;
  /**
   * Like `write`, for rows that the target should lack. It may refuse any batch with a fault, and does so if the target
   * has one of the keys. Returns false, and writes nothing, if the table takes no such batches at all.
   */
  insert?(rows: NewRows): Promise<boolean>;
  /** Like `write`, but the rows may swap unique values among themselves. */
  exchange(writes: readonly Write[]): Promise<void>;
  /** For each write, the keys of the other rows that now hold one of its unique values. */
  holders(writes: readonly Write[]): Promise<Key[][]>;
}

/** Which agent last wrote this pipeline, according to the target. */
export type LastWriter = 'none' | 'this' | 'another';

/** Writes rows to a target, under a lease that keeps other agents out. */
export interface Sink {
  /** Without a record, Tandem cannot keep two pipelines apart or detect an outdated state folder. */
  readonly record?: TargetRecord | undefined;
  /** If its writers have `insert`: how many bytes of packed rows are worth a call. */
  readonly insertBytes?: number | undefined;
  /** Writes nothing. Throws a transient fault while another agent holds the lease. */
  lastWriter(): Promise<LastWriter>;
  /**
   * Takes the lease. Without the lease no write commits. Throws a gap fault if the target lacks `receipt`, the last one
   * that was saved, because the target has then lost writes.
   */
  acquire(receipt: number): Promise<void>;
  /**
   * Renews the lease, and returns a receipt. The target can have that receipt only if it has every earlier write.
   * Returns null if it cannot guarantee the writes since the last receipt, which must then be repeated. The note is
   * stored in the record if, and only if, the receipt rises.
   */
  confirm(note?: RecordNote): Promise<number | null>;
  release(): Promise<void>;
  writer(): SinkWriter;
  /** 0 when there are no stamps. */
  highestStamp(tables: readonly string[]): Promise<number>;
}
