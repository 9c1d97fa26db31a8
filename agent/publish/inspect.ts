import type { TableReport } from '../../src/replicate/table-findings.ts';
import type { PublisherConfig } from '../config/publisher-schema.ts';

/** All that `check` reports of a pipeline that publishes. Writes nothing. */
export function inspectPublisher(_config: PublisherConfig, _signal: AbortSignal): Promise<TableReport> {
  throw new Error('the config refuses this target');
}
