import { type Bytes, utf8Bytes } from '../change/value.ts';

// Statements are Bytes, so that values in any charset pass through them unchanged.

export const quoteName = (name: string): Bytes => `\`${utf8Bytes(name).replaceAll('`', '``')}\``;

const NEEDS_ESCAPE = /['\\]/;

/** Relies on the session that `Connection.open` sets up: backslash escapes on, and UTF-8 statements. */
export function quoteBytes(bytes: Bytes): Bytes {
  return NEEDS_ESCAPE.test(bytes) ? `'${bytes.replace(/['\\]/g, '\\$&')}'` : `'${bytes}'`;
}

export const quoteText = (text: string): Bytes => quoteBytes(utf8Bytes(text));
