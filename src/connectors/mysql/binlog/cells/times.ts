import type { Bytes } from '../../../../model/value.ts';
import { type CellReader, Damage } from './byte-reader.ts';

const TWO_DIGITS = Array.from({ length: 100 }, (_, number) => `${number}`.padStart(2, '0'));
const MAX_TIME_HOURS = 838;
const DAY_SECONDS = 86_400;

function checkDate(year: number, month: number, day: number): void {
  if (year < 0 || year > 9999 || month > 12 || day > 31) throw new Damage('it holds an impossible date');
}

function checkClock(hours: number, minutes: number, seconds: number, maxHours: number): void {
  if (hours > maxHours || minutes > 59 || seconds > 59) throw new Damage('it holds an impossible time');
}

function formatDate(year: number, month: number, day: number): Bytes {
  checkDate(year, month, day);
  return `${TWO_DIGITS[Math.floor(year / 100)]}${TWO_DIGITS[year % 100]}-${TWO_DIGITS[month]}-${TWO_DIGITS[day]}`;
}

function formatClock(hours: number, minutes: number, seconds: number, maxHours: number): Bytes {
  checkClock(hours, minutes, seconds, maxHours);
  return `${TWO_DIGITS[hours] ?? hours}:${TWO_DIGITS[minutes]}:${TWO_DIGITS[seconds]}`;
}

const tens = (number: number): number => 0x30 + ((number / 10) | 0);
const ones = (number: number): number => 0x30 + (number % 10);
const [DASH, SPACE, COLON] = [0x2d, 0x20, 0x3a];

/** Makes the string in one piece. Joining its parts would allocate a dozen objects for each cell. */
function formatDatetime(year: number, month: number, day: number, hours: number, minutes: number, seconds: number) {
  checkDate(year, month, day);
  checkClock(hours, minutes, seconds, 23);
  const century = (year / 100) | 0;
  // biome-ignore format: one line each for the date and the time
  return String.fromCharCode(
    tens(century), ones(century), tens(year % 100), ones(year), DASH, tens(month), ones(month), DASH, tens(day), ones(day),
    SPACE, tens(hours), ones(hours), COLON, tens(minutes), ones(minutes), COLON, tens(seconds), ones(seconds),
  );
}

/** A fraction is stored with an even number of digits, two to a byte. */
export function fractionBytes(scale: number): number {
  if (scale > 6) throw new Damage(`it has a time with ${scale} decimals`);
  return (scale + 1) >> 1;
}

const FRACTION_LIMITS = [1, 100, 100, 10_000, 10_000, 1_000_000, 1_000_000];

export function formatFraction(stored: number, scale: number): Bytes {
  if (scale === 0) return '';
  const limit = FRACTION_LIMITS[scale] as number;
  if (stored >= limit) throw new Damage('it holds an impossible fraction of a second');
  return `.${`${limit + stored}`.slice(1, scale + 1)}`;
}

/** Hours, then six bits each of minutes and seconds. */
export function formatPackedTime(packed: number, maxHours = MAX_TIME_HOURS): Bytes {
  return formatClock(Math.floor(packed / 4096), (packed >> 6) & 63, packed & 63, maxHours);
}

/** The layout is year * 13 + month, then five bits of day, then 17 bits of time. */
export function formatPackedDatetime(packed: number): Bytes {
  const date = Math.floor(packed / 2 ** 17);
  const [months, time] = [date >> 5, packed - date * 2 ** 17];
  return formatDatetime(Math.floor(months / 13), months % 13, date & 31, time >> 12, (time >> 6) & 63, time & 63);
}

/** In UTC. Years are counted from March, so that a leap day ends its year, in cycles of 400 years. */
function formatEpochSeconds(seconds: number): Bytes {
  const days = Math.floor(seconds / DAY_SECONDS);
  const clock = seconds - days * DAY_SECONDS;
  const quarterDays = 4 * (days + 719_468) + 3;
  const century = Math.floor(quarterDays / 146_097);
  const ofCentury = (quarterDays % 146_097) | 3;
  const fifthDays = 5 * ((ofCentury % 1461) >> 2) + 2;
  const sinceMarch = Math.floor(fifthDays / 153);
  const year = century * 100 + Math.floor(ofCentury / 1461) + (sinceMarch < 10 ? 0 : 1);
  const [month, day] = [((sinceMarch + 2) % 12) + 1, Math.floor((fifthDays % 153) / 5) + 1];
  return formatDatetime(year, month, day, Math.floor(clock / 3600), Math.floor(clock / 60) % 60, clock % 60);
}

const ZERO_DATETIME = '0000-00-00 00:00:00';

export const readDate: CellReader = (cursor) => {
  const packed = cursor.littleEndian(3);
  return formatDate(packed >> 9, (packed >> 5) & 15, packed & 31);
};

export function datetimeReader(scale: number): CellReader {
  const bytes = fractionBytes(scale);
  return (cursor) =>
    formatPackedDatetime(cursor.bigEndian(5) - 2 ** 39) + formatFraction(cursor.bigEndian(bytes), scale);
}

export function timestampReader(scale: number): CellReader {
  const bytes = fractionBytes(scale);
  return (cursor) => {
    const seconds = cursor.bigEndian(4);
    const fraction = cursor.bigEndian(bytes);
    return (
      (seconds === 0 && fraction === 0 ? ZERO_DATETIME : formatEpochSeconds(seconds)) + formatFraction(fraction, scale)
    );
  };
}

/** The time and its fraction are one number, stored with an offset that makes it positive. */
export function timeReader(scale: number): CellReader {
  const bytes = fractionBytes(scale);
  const unit = 256 ** bytes;
  return (cursor) => {
    const signed = cursor.bigEndian(3 + bytes) - 2 ** 23 * unit;
    const magnitude = Math.abs(signed);
    const text = formatPackedTime(Math.floor(magnitude / unit)) + formatFraction(magnitude % unit, scale);
    return signed < 0 ? `-${text}` : text;
  };
}

// The formats from before MySQL 5.6.4 have no fractions, and keep their parts as decimal digits.

function formatDigitClock(digits: number, maxHours: number): Bytes {
  return formatClock(Math.floor(digits / 10_000), Math.floor(digits / 100) % 100, digits % 100, maxHours);
}

export const readOldTimestamp: CellReader = (cursor) => {
  const seconds = cursor.littleEndian(4);
  return seconds === 0 ? ZERO_DATETIME : formatEpochSeconds(seconds);
};

export const readOldTime: CellReader = (cursor) => {
  const digits = (cursor.littleEndian(3) << 8) >> 8;
  return (digits < 0 ? '-' : '') + formatDigitClock(Math.abs(digits), MAX_TIME_HOURS);
};

export const readOldDatetime: CellReader = (cursor) => {
  const digits = cursor.littleEndian(8);
  const date = Math.floor(digits / 1_000_000);
  const day = formatDate(Math.floor(date / 10_000), Math.floor(date / 100) % 100, date % 100);
  return `${day} ${formatDigitClock(digits % 1_000_000, 23)}`;
};
