import type { Position } from '../../src/change/change-log.ts';
import type { PayloadQuery } from '../../src/change/payload-query.ts';
import { DebeziumEnvelope } from '../../src/kafka/publish/debezium-envelope.ts';
import { Relay } from '../../src/messages/outbox/relay.ts';
import { ChangeFeed } from '../../src/messages/publish/change-feed.ts';
import type { Composer, Kit } from '../../src/messages/publish/kit.ts';
import { parsePosition } from '../../src/mysql/binlog/position.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import { MysqlPayloadQuery } from '../../src/mysql/publish-query.ts';
import type { PublisherConfig } from '../config/publisher-schema.ts';
import { VERSION } from '../version.ts';

const NOWHERE = { file: '', offset: 0 };

export function queryFor(
  { outbox, sources: [source] }: PublisherConfig,
  outage: Outage | undefined,
  signal: AbortSignal,
): PayloadQuery | null {
  return outbox?.query && source ? new MysqlPayloadQuery(outbox.query, { ...source, outage }, signal) : null;
}

export function composerFor(config: PublisherConfig, outage: Outage, kit: Kit): Composer {
  const { outbox, partitions, topic, serverName: name, schemas, tombstones, mongo } = config;
  if (outbox) return new Relay(kit, { outbox, partitions, query: queryFor(config, outage, kit.life) });
  const coordinatesOf = (position: Position) => (mongo ? null : parsePosition(position).place.at) ?? NOWHERE;
  const database = kit.source.name;
  return new ChangeFeed(
    kit,
    new DebeziumEnvelope({ topic, name, database, version: VERSION, schemas, tombstones, coordinatesOf }),
  );
}
