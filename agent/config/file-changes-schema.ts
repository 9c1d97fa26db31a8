import { z } from 'zod';
import { byForm, type Fields, section } from './fields.ts';

export interface FileChanges {
  readonly kind: 'files';
  /** Absolute. */
  readonly folder: string;
  readonly database: string | null;
  /** What the files' names have before the number. */
  readonly prefix: string | null;
  readonly start: { readonly file: string; readonly offset: number } | null;
  readonly accept: readonly string[];
  /** Tables outside the pipeline that the operator has found to have no cascading foreign key. */
  readonly topParents: readonly string[];
}

const FILE = /^[^/]+\.\d{6,15}$/;
const PLACE = /^([^/]+\.\d{6,15})(?::(\d{1,15}))?$/;
const FIRST_OFFSET = 4;

export function fileChangesSchema(field: Fields): z.ZodType<FileChanges> {
  const file = field.text.refine((name) => FILE.test(name), 'must be the name of a file, such as binlog.000007.');
  const start = field.text
    .refine((text) => PLACE.test(text), 'must be a file and perhaps an offset, such as binlog.000007:342.')
    .transform((text) => {
      const [, name = '', offset] = PLACE.exec(text) ?? [];
      return { file: name, offset: Math.max(Number(offset ?? 0), FIRST_OFFSET) };
    });
  return section({
    files: field.path,
    database: field.text.optional(),
    prefix: field.text.optional(),
    start: start.optional(),
    accept: byForm((input) => (Array.isArray(input) ? z.array(file) : file.transform((name) => [name]))).default([]),
    top_parents: z.array(field.text).default([]),
  }).transform((given) => ({
    kind: 'files' as const,
    folder: given.files,
    database: given.database ?? null,
    prefix: given.prefix ?? given.start?.file.replace(/\.\d+$/, '') ?? null,
    start: given.start ?? null,
    accept: given.accept,
    topParents: given.top_parents,
  }));
}
