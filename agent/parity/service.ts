import type { ParityConfig } from '../config/parity-schema.ts';
import type { ParityStatus } from '../control/api/parity.ts';
import type { Alert } from '../control/api.ts';
import type { Service, ServiceContext } from '../service.ts';

export class ParityService implements Service {
  constructor(_config: ParityConfig, _context: ServiceContext) {
    throw new Error('the config refuses this section');
  }

  status(): ParityStatus {
    return {};
  }

  alerts(): Alert[] {
    return [];
  }

  async stop(): Promise<void> {}
}
