import { z } from 'zod';
import type { KafkaAddress } from '../../src/kafka/address.ts';
import type { SourceConfig } from './config.ts';
import type { Fields } from './fields.ts';
import type { Completer } from './pipeline-schema.ts';

export interface PublisherConfig extends SourceConfig {
  readonly cluster: KafkaAddress;
}

export function publisherSchema(_field: Fields): z.ZodType<Completer> {
  return z.never('has a Kafka target, which Tandem does not support.');
}
