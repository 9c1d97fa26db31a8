import type { SourceConfig } from '../config/config.ts';
import { kafkaOrigin } from '../kafka/origin.ts';
import { mongoOrigin } from '../mongo/origin.ts';
import { shippedOrigin } from '../shipping/origin.ts';
import type { Origin, OriginContext } from './origin.ts';
import { filesOrigin } from './origins/files.ts';
import { mysqlOrigin } from './origins/mysql.ts';

export function originOf(config: SourceConfig, context: OriginContext): Origin {
  const { mongo, changes } = config;
  if (mongo) return mongoOrigin(config, mongo, context);
  switch (changes?.kind) {
    case undefined:
      return mysqlOrigin(config, context);
    case 'kafka':
      return kafkaOrigin(config, changes, context);
    case 'shipped':
      return shippedOrigin(config, changes, context);
    case 'files':
      return filesOrigin(config, changes, context);
  }
}
