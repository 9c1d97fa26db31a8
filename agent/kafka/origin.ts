import type { SourceConfig } from '../config/config.ts';
import type { KafkaChanges } from '../config/kafka-changes-schema.ts';
import type { Origin, OriginContext } from '../pipeline/origin.ts';

export function kafkaOrigin(_config: SourceConfig, _given: KafkaChanges, _context: OriginContext): Origin {
  throw new Error('the config refuses this origin');
}
