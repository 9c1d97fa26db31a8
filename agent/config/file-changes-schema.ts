import { z } from 'zod';
import type { Fields } from './fields.ts';

export interface FileChanges {
  readonly kind: 'files';
}

export function fileChangesSchema(_field: Fields): z.ZodType<FileChanges> {
  return z.never('is not supported.');
}
