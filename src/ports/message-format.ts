import type { WholeChange } from '../model/change.ts';
import type { ColumnKind, TableSchema } from '../model/table.ts';

export const MESSAGE_FORMATS = ['debezium', 'maxwell', 'canal'] as const;

export type MessageFormat = (typeof MESSAGE_FORMATS)[number];

/** A message as it was fetched. A kafkajs message fits this type. */
export interface RawMessage {
  readonly key: Buffer | null;
  readonly value: Buffer | null;
  /** Kafka's timestamp, in milliseconds. Used when the payload has no time. */
  readonly timestamp?: string;
  /** Only the headers that Tandem's own publisher writes are read. */
  readonly headers?: Readonly<Record<string, unknown>>;
}

/**
 * Returns the source's schema if there is a source, and otherwise the target's. It returns the same object while the
 * table is unchanged. Undefined means that the table is wanted but not known.
 */
export type TableLookup = (database: string | null, table: string) => TableSchema | 'unwanted' | undefined;

export interface FormatOptions {
  /** False if no column holds a date with a zero part. Debezium sends those as NULL, which makes NULL ambiguous. */
  readonly zeroDates?: boolean;
  /** False if Debezium's converter has replace.null.with.default off, so that a default is never ambiguous. */
  readonly replacedNulls?: boolean;
  /** The time zone that Canal runs in, such as Asia/Seoul. Without it a TIMESTAMP is read as UTC, and is ambiguous. */
  readonly timeZone?: string;
}

/** The ambiguities that `zeroDates` and `replacedNulls` rule out. Do not reword them: parked rows store them. */
export const NULL_OR_ZERO_DATE = 'is NULL, as a zero date is';
export const DEFAULT_OR_ZERO_DATE = 'has its default, which may stand for a zero date';
export const DEFAULT_OR_NULL = 'has its default, which may stand for NULL';

/** An ambiguous cell, which holds its likeliest value. `cause` is a predicate: "is NULL, as a zero date is". */
export interface Doubt {
  readonly column: string;
  readonly cause: string;
}

/**
 * A change that was decoded from a message. If the message has every column, `shape` is the schema object itself.
 * Otherwise it has only the message's columns. A cell of the primary key is never an `unrepresentableCell`.
 */
export interface MessageChange extends Omit<WholeChange, 'encoded'> {
  readonly encoded?: undefined;
  /** The ambiguous cells among those that are written, and among the key's. */
  readonly doubts: readonly Doubt[];
  /** Set for a delete that is known only from its tombstone. If there is a source, read the row from it. */
  readonly isInferred?: true;
}

/** Where the source logged the change, as far as the message says. */
export interface SourcePlace {
  readonly file: string | null;
  readonly offset: number | null;
  readonly gtid: string | null;
}

export interface RowChanges {
  readonly kind: 'changes';
  readonly table: string;
  readonly changes: readonly MessageChange[];
  /** The rows come from a snapshot or bootstrap, not from the log. */
  readonly snapshot: boolean;
  /** Columns of the message that the schema lacks, and that were left out. The schema may be out of date. */
  readonly unknownColumns: readonly string[];
  readonly place: SourcePlace;
}

/** Why a message is not in the configured format: it is clearly in another, or it does not even name a table. */
export type Misfit = 'other_format' | 'no_format';

export type Decoded =
  | RowChanges
  /** With `deletesFollow`, the producer also sends a delete for each row that is gone. */
  | { readonly kind: 'truncate'; readonly table: string; readonly timeUs: number; readonly deletesFollow?: boolean }
  /** Returned for every database and table, because a rename may swap an unwanted table for a wanted one. */
  | { readonly kind: 'schema'; readonly database: string | null; readonly sql: string; readonly timeUs: number }
  | { readonly kind: 'nothing'; readonly reason: 'tombstone' | 'heartbeat' | 'marker' | 'unwanted' }
  /** `cause` is a clause: "it is not JSON". */
  | { readonly kind: 'unreadable'; readonly cause: string; readonly table: string | null; readonly misfit?: Misfit };

export const DATED: readonly ColumnKind[] = ['date', 'datetime', 'timestamp'];

/** Decodes one format, and never throws for a bad message. Reuse it, because it caches what messages share. */
export interface MessageDecoder {
  decode(message: RawMessage): Decoded;
  /**
   * Decodes a tombstone whose delete may have been compacted away, as when the offset before it is missing. Returns
   * that delete if the key and the topic's name identify the row.
   */
  decodeLoneTombstone(message: RawMessage, topic: string): Decoded;
}

export type Sample = { readonly table: string } | { readonly misfit: Misfit; readonly cause: string };
