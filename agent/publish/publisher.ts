import type { Runtime } from '../../src/change/runtime.ts';
import type { State } from '../../src/state/state.ts';
import type { PublisherConfig } from '../config/publisher-schema.ts';
import type { Runner } from '../pipeline/runner.ts';

export function startPublisher(_config: PublisherConfig, _state: State, _runtime: Runtime): Runner {
  throw new Error('the config refuses this target');
}
