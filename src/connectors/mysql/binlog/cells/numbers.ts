import type { Bytes } from '../../../../model/value.ts';
import { type ByteReader, type CellReader, Damage } from './byte-reader.ts';

/** A 64-bit number whose high half is smaller than this is exact as a `number`. */
const SAFE_HIGH_HALF = 2 ** 21;

export function integerReader(bytes: number, unsigned: boolean): CellReader {
  if (bytes === 8) return unsigned ? readUnsigned64 : readSigned64;
  if (unsigned) return (cursor) => `${cursor.littleEndian(bytes)}`;
  const spareBits = 32 - bytes * 8;
  return (cursor) => `${(cursor.littleEndian(bytes) << spareBits) >> spareBits}`;
}

function readUnsigned64(cursor: ByteReader): Bytes {
  const low = cursor.littleEndian(4);
  return format64(cursor.littleEndian(4), low);
}

function readSigned64(cursor: ByteReader): Bytes {
  const low = cursor.littleEndian(4);
  return format64(cursor.littleEndian(4) | 0, low);
}

function format64(high: number, low: number): Bytes {
  return Math.abs(high) < SAFE_HIGH_HALF ? `${high * 2 ** 32 + low}` : `${(BigInt(high) << 32n) + BigInt(low)}`;
}

export function bitReader(bits: number): CellReader {
  if (bits < 1 || bits > 64) throw new Damage(`it has a BIT(${bits}) column`);
  const bytes = Math.ceil(bits / 8);
  if (bytes <= 4) return (cursor) => `${cursor.bigEndian(bytes)}`;
  return (cursor) => format64(cursor.bigEndian(bytes - 4), cursor.bigEndian(4));
}

export const readYear: CellReader = (cursor) => {
  const since1900 = cursor.byte();
  return since1900 === 0 ? '0' : `${1900 + since1900}`;
};

export const readFloat: CellReader = (cursor) => formatApproximate(cursor.buffer.readFloatLE(cursor.take(4)));

export const readDouble: CellReader = (cursor) => formatApproximate(cursor.buffer.readDoubleLE(cursor.take(8)));

function formatApproximate(number: number): Bytes {
  if (!Number.isFinite(number)) throw new Damage(`it holds the number ${number}`);
  return Object.is(number, -0) ? '-0' : `${number}`;
}

const GROUP_DIGITS = 9;
const BYTES_FOR_DIGITS = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
const POWERS_OF_TEN = BYTES_FOR_DIGITS.map((_, digits) => 10 ** digits);

/** The digit counts of the groups that hold this many digits, with the short group last. */
function groupsOf(digits: number): number[] {
  const full = new Array<number>(Math.floor(digits / GROUP_DIGITS)).fill(GROUP_DIGITS);
  return digits % GROUP_DIGITS === 0 ? full : [...full, digits % GROUP_DIGITS];
}

export const decimalBytes = (precision: number, scale: number): number =>
  [...groupsOf(precision - scale), ...groupsOf(scale)].reduce(
    (sum, digits) => sum + (BYTES_FOR_DIGITS[digits] as number),
    0,
  );

/** Big-endian groups of up to nine digits. The first bit is flipped, and a negative number has every bit flipped too. */
export function decimalReader(precision: number, scale: number): CellReader {
  if (precision === 0 || scale > precision) throw new Damage(`it has a DECIMAL(${precision},${scale})`);
  const wholeGroups = groupsOf(precision - scale).reverse();
  const groups = [...wholeGroups, ...groupsOf(scale)];
  const length = decimalBytes(precision, scale);
  return (cursor) => {
    const { buffer } = cursor;
    let at = cursor.take(length);
    const mask = (buffer[at] as number) & 0x80 ? 0 : 0xff;
    let signBit = 0x80;
    let whole = '';
    let decimals = '';
    let zero = true;
    for (let group = 0; group < groups.length; group++) {
      const digits = groups[group] as number;
      let value = 0;
      for (const end = at + (BYTES_FOR_DIGITS[digits] as number); at < end; at++) {
        value = value * 256 + ((buffer[at] as number) ^ mask ^ signBit);
        signBit = 0;
      }
      if (value >= (POWERS_OF_TEN[digits] as number)) throw new Damage('it holds a malformed DECIMAL');
      if (value > 0) zero = false;
      if (group >= wholeGroups.length) decimals += `${value}`.padStart(digits, '0');
      else if (whole !== '') whole += `${value}`.padStart(digits, '0');
      else if (value > 0) whole = `${value}`;
    }
    const magnitude = scale === 0 ? whole || '0' : `${whole || '0'}.${decimals}`;
    return mask === 0 || zero ? magnitude : `-${magnitude}`;
  };
}
