import { z } from 'zod';
import { MOST_KEYS, parseKeyLine } from '../../src/shipping/keys.ts';
import type { Fields } from './fields.ts';
import { BadValue } from './mistake.ts';
import { readText } from './read-text.ts';

/** The keys of a key file, the newest first. A mistake shows no part of a line. */
export function readKeyFile(path: string): Buffer[] {
  const secrets = readText(path)
    .split('\n')
    .flatMap((line, index) => {
      if (/^\s*(#|$)/.test(line)) return [];
      const secret = parseKeyLine(line.trim());
      if (!secret) throw new BadValue(`has no whole key from \`tandem keygen\` on line ${index + 1}`);
      return [secret];
    });
  if (secrets.length === 0) throw new BadValue('holds no key');
  if (secrets.length > MOST_KEYS) throw new BadValue(`holds more than ${MOST_KEYS} keys`);
  return secrets;
}

/** A path, and what `read` makes of that file. */
function fileSchema<T>(field: Fields, read: (path: string) => T, advice = '') {
  return field.path.transform((path, context) => {
    try {
      return read(path);
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      context.addIssue({ code: 'custom', message: `is ${path}, which ${error.message}.${advice}` });
      return z.NEVER;
    }
  });
}

/** Gives the path alone: the keys are read when they are used, so that they can be rotated. */
export const keyFileSchema = (field: Fields) =>
  fileSchema(
    field,
    (path) => {
      readKeyFile(path);
      return path;
    },
    ' `tandem keygen FILE` makes one on the server, and each site gets a copy.',
  );

/** Gives the text. */
export const pemFileSchema = (field: Fields) =>
  fileSchema(field, (path) => {
    const text = readText(path);
    if (!text.includes('-----BEGIN ')) throw new BadValue('is not in PEM format');
    return text;
  });
