import { z } from 'zod';
import type { Fields } from './fields.ts';

/** Plain data, so two can be compared. */
export type ParityConfig = Record<string, never>;

export function paritySchema(_field: Fields): z.ZodType<ParityConfig> {
  return z.never('is not supported.');
}
