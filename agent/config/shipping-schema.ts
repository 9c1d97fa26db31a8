import { z } from 'zod';
import type { Fields } from './fields.ts';

/** Plain data, so two can be compared. */
export type ShippingConfig = Record<string, never>;

export function shippingSchema(_field: Fields): z.ZodType<ShippingConfig> {
  return z.never('is not supported.');
}
