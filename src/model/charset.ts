import iconv, { type Encoding } from 'iconv-lite';
import type { Bytes } from './value.ts';

/**
 * Prefixes a target cell that the source column's charset cannot encode. UTF-8 follows it. It is not a byte, so the
 * cell equals no source value, but it can still be used to find its row.
 */
export const FOREIGN_TEXT = '\u0102';

/** The iconv encoding for each server charset. A charset that is not listed can be read only as ASCII. */
const ENCODINGS: Readonly<Record<string, string>> = {
  armscii8: 'armscii8',
  big5: 'big5',
  cp1250: 'cp1250',
  cp1251: 'cp1251',
  cp1256: 'cp1256',
  cp1257: 'cp1257',
  cp850: 'cp850',
  cp852: 'cp852',
  cp866: 'cp866',
  cp932: 'cp932',
  eucjpms: 'eucjp',
  euckr: 'euckr',
  gb18030: 'gb18030',
  gb2312: 'gb2312',
  gbk: 'gbk',
  greek: 'iso88597',
  hebrew: 'iso88598',
  hp8: 'hproman8',
  koi8r: 'koi8r',
  koi8u: 'koi8u',
  latin1: 'cp1252',
  latin2: 'iso88592',
  latin5: 'iso88599',
  latin7: 'iso885913',
  macce: 'maccenteuro',
  macroman: 'macroman',
  sjis: 'shiftjis',
  tis620: 'tis620',
  ucs2: 'utf16be',
  ujis: 'eucjp',
  utf16: 'utf16be',
  utf16le: 'utf16le',
  utf32: 'utf32be',
  utf8mb3: 'utf8',
  utf8mb4: 'utf8',
};

const NOT_ASCII = /\P{ASCII}/u;
const BEYOND_16_BITS = /[\u{10000}-\u{10ffff}]/u;
const UNASSIGNED = /\ufffd/;

/** Characters that the iconv encoding has, but that the server's charset lacks or encodes differently. */
const UNSURE: Readonly<Record<string, RegExp | null>> = {
  // The standard's editions disagree about these.
  gb18030: /[\u9fb4-\u9fbb\ue78d-\ue796\ue81e-\ue864\ufe10-\ufe19]/,
  swe7: /[^ -?A-Z_a-z]/,
  ucs2: BEYOND_16_BITS,
  utf8mb3: BEYOND_16_BITS,
  utf8mb4: null,
  utf16: null,
  utf16le: null,
  utf32: null,
};

function isSure(text: string, charset: string): boolean {
  const unsure = charset in UNSURE ? UNSURE[charset] : charset in ENCODINGS ? UNASSIGNED : NOT_ASCII;
  return text.isWellFormed() && !unsure?.test(text);
}

function encodingOf(charset: string): Encoding {
  const name = ENCODINGS[charset] ?? 'utf8';
  return iconv.encodingExists(name) ? name : 'utf8';
}

const encode = (text: string, charset: string): Bytes =>
  Buffer.from(iconv.encode(text, encodingOf(charset), { addBOM: false })).toString('latin1');

/** Null unless the text encodes back to the same bytes, so that two different values never decode alike. */
export function decodeText(bytes: Bytes, charset: string | null): string | null {
  const name = charset ?? 'binary';
  if (name === 'utf8mb4' && !NOT_ASCII.test(bytes)) return bytes;
  const text = iconv.decode(Buffer.from(bytes, 'latin1'), encodingOf(name), { stripBOM: false });
  return isSure(text, name) && encode(text, name) === bytes ? text : null;
}

/** Null when the charset lacks one of the characters. */
export function encodeText(text: string, charset: string | null): Bytes | null {
  const bytes = encode(text, charset ?? 'binary');
  return decodeText(bytes, charset) === text ? bytes : null;
}

const WIDE_COMMAS: Readonly<Record<string, Bytes>> = { ucs2: '\0,', utf16: '\0,', utf16le: ',\0', utf32: '\0\0\0,' };

/** The separator between the labels of a SET. */
export const commaIn = (charset: string | null): Bytes => WIDE_COMMAS[charset ?? ''] ?? ',';
