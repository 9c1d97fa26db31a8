import type { Column } from '../../../../model/table.ts';
import type { Bytes } from '../../../../model/value.ts';
import { type ByteReader, type CellReader, Damage } from './byte-reader.ts';
import { jsonReader } from './json-binary.ts';
import { bitReader, decimalBytes, decimalReader, integerReader, readDouble, readFloat, readYear } from './numbers.ts';
import { compressedReader, enumReader, paddedBinaryReader, setReader, stringReader } from './strings.ts';
import {
  datetimeReader,
  fractionBytes,
  readDate,
  readOldDatetime,
  readOldTime,
  readOldTimestamp,
  timeReader,
  timestampReader,
} from './times.ts';

/** A table map's metadata lists. Each covers only some column types, and each call returns its next entry. */
export interface ColumnFacts {
  readonly flavor: 'mariadb' | 'mysql';
  readonly version: number;
  /** The sizes and scales of all columns, one after another. */
  readonly sizes: ByteReader;
  unsigned(): boolean;
  charset(): string;
  labelCharset(): string;
  labels(kind: 'enum' | 'set'): Bytes[];
  vectorDimensions(): number;
}

interface CellFormat {
  readonly read: CellReader;
  /**
   * How many bytes a cell takes. If negative, it starts with a length of that many bytes. Null if it is compressed, so
   * that only decoding shows how much memory it needs.
   */
  readonly size: number | null;
}

type ColumnType = Pick<Column, 'kind'> & Partial<Column> & CellFormat;

/** MariaDB does not log the fractional precision of these types, so the length of their values is unknown. */
export const OLD_TEMPORAL_TYPES: readonly number[] = [7, 11, 12];

const ENUM = 247;
const SET = 248;

type Describe = (facts: ColumnFacts) => ColumnType;

const integer =
  (bytes: number): Describe =>
  (facts) => ({ kind: 'integer', read: integerReader(bytes, facts.unsigned()), size: bytes });

const approximate =
  (kind: 'float' | 'double', read: CellReader): Describe =>
  (facts) => {
    facts.unsigned();
    facts.sizes.byte();
    return { kind, read, size: kind === 'float' ? 4 : 8 };
  };

const temporal =
  (kind: Column['kind'], wholeBytes: number, reader: (scale: number) => CellReader): Describe =>
  (facts) => {
    const scale = facts.sizes.byte();
    return { kind, scale, read: reader(scale), size: wholeBytes + fractionBytes(scale) };
  };

function string(facts: ColumnFacts, lengthBytes: number, maxBytes: number, reader = stringReader): ColumnType {
  const charset = facts.charset();
  const cells = {
    maxBytes,
    read: reader(lengthBytes, maxBytes),
    size: reader === compressedReader ? null : -lengthBytes,
  };
  return charset === 'binary' ? { kind: 'binary', ...cells } : { kind: 'text', charset, ...cells };
}

const lengthBytesFor = (maxBytes: number): number => (maxBytes < 256 ? 1 : 2);

function blobLengthBytes(facts: ColumnFacts): number {
  const bytes = facts.sizes.byte();
  if (bytes < 1 || bytes > 4) throw new Damage(`it has a column whose lengths take ${bytes} bytes`);
  return bytes;
}

const blob =
  (reader: typeof stringReader): Describe =>
  (facts) => {
    const lengthBytes = blobLengthBytes(facts);
    return string(facts, lengthBytes, 256 ** lengthBytes - 1, reader);
  };

function blobFormat(facts: ColumnFacts, reader: (lengthBytes: number) => CellReader): CellFormat {
  const lengthBytes = blobLengthBytes(facts);
  return { read: reader(lengthBytes), size: -lengthBytes };
}

/** CHAR, BINARY, ENUM and SET share a type code. The real type comes first, and holds two bits of a CHAR's size. */
const fixedString: Describe = (facts) => {
  const realType = facts.sizes.byte();
  const size = facts.sizes.byte();
  if (realType === ENUM || realType === SET) {
    const kind = realType === ENUM ? 'enum' : 'set';
    const charset = facts.labelCharset();
    const labels = facts.labels(kind);
    return {
      kind,
      charset,
      labels,
      size,
      read: kind === 'enum' ? enumReader(size, labels) : setReader(size, labels, charset),
    };
  }
  const maxBytes = size + ((~realType & 0x30) << 4);
  const type = { ...string(facts, lengthBytesFor(maxBytes), maxBytes), padded: true };
  return type.kind === 'text' ? type : { ...type, read: paddedBinaryReader(lengthBytesFor(maxBytes), maxBytes) };
};

/** By the type's number in the log. */
export const COLUMN_TYPES: Readonly<Record<number, Describe>> = {
  1: integer(1),
  2: integer(2),
  3: integer(4),
  4: approximate('float', readFloat),
  5: approximate('double', readDouble),
  7: () => ({ kind: 'timestamp', read: readOldTimestamp, size: 4 }),
  8: integer(8),
  9: integer(3),
  10: () => ({ kind: 'date', read: readDate, size: 3 }),
  11: () => ({ kind: 'time', read: readOldTime, size: 3 }),
  12: () => ({ kind: 'datetime', read: readOldDatetime, size: 8 }),
  13: (facts) => {
    // MySQL has counted YEAR among the columns that have a sign only since 8.0.22.
    if (facts.flavor === 'mariadb' || facts.version >= 80022) facts.unsigned();
    return { kind: 'year', read: readYear, size: 1 };
  },
  15: function varchar(facts) {
    const maxBytes = facts.sizes.littleEndian(2);
    return string(facts, lengthBytesFor(maxBytes), maxBytes);
  },
  16: ({ sizes }) => {
    const bits = sizes.byte() + sizes.byte() * 8;
    return { kind: 'bit', read: bitReader(bits), size: Math.ceil(bits / 8) };
  },
  17: temporal('timestamp', 4, timestampReader),
  18: temporal('datetime', 5, datetimeReader),
  19: temporal('time', 3, timeReader),
  140: blob(compressedReader),
  141: function compressedVarchar(facts) {
    const withHeader = facts.sizes.littleEndian(2);
    return string(facts, lengthBytesFor(withHeader), withHeader - 1, compressedReader);
  },
  242: function vector(facts) {
    facts.charset();
    const maxBytes = facts.vectorDimensions() * 4;
    return { kind: 'binary', maxBytes, ...blobFormat(facts, (bytes) => stringReader(bytes, maxBytes)) };
  },
  245: (facts) => ({ kind: 'json', ...blobFormat(facts, jsonReader) }),
  246: (facts) => {
    facts.unsigned();
    const precision = facts.sizes.byte();
    const scale = facts.sizes.byte();
    return { kind: 'decimal', scale, read: decimalReader(precision, scale), size: decimalBytes(precision, scale) };
  },
  252: blob(stringReader),
  254: fixedString,
  255: (facts) => {
    if (facts.flavor === 'mariadb') facts.charset();
    return { kind: 'geometry', ...blobFormat(facts, (bytes) => stringReader(bytes, Number.POSITIVE_INFINITY)) };
  },
};
