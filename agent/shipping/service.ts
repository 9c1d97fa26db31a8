import type { ShippingConfig } from '../config/shipping-schema.ts';
import type { ShippingStatus } from '../control/api/shipping.ts';
import type { Alert } from '../control/api.ts';
import type { Service, ServiceContext } from '../service.ts';

export class ShippingService implements Service {
  constructor(_config: ShippingConfig, _context: ServiceContext) {
    throw new Error('the config refuses this section');
  }

  status(): ShippingStatus {
    return {};
  }

  alerts(): Alert[] {
    return [];
  }

  async stop(): Promise<void> {}
}
