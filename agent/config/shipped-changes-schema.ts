import { z } from 'zod';
import type { Fields } from './fields.ts';

export interface ShippedChanges {
  readonly kind: 'shipped';
}

export function shippedChangesSchema(_field: Fields): z.ZodType<ShippedChanges> {
  return z.never('is not supported.');
}
