import { z } from 'zod';
import type { Fields } from './fields.ts';

export interface KafkaChanges {
  readonly kind: 'kafka';
}

export function kafkaChangesSchema(_field: Fields): z.ZodType<KafkaChanges> {
  return z.never('is not supported.');
}
