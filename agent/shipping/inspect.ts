import type { NamedInspection } from '../commands/check.ts';
import type { ShippingConfig } from '../config/shipping-schema.ts';

/** What `check` reports. */
export async function inspectShipping(_config: ShippingConfig, _only: string | undefined): Promise<NamedInspection[]> {
  return [];
}
