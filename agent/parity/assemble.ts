import type { Runtime } from '../../src/change/runtime.ts';
import { describeKafka, type KafkaAddress } from '../../src/kafka/address.ts';
import { GroupWatcher } from '../../src/kafka/watch/group-watcher.ts';
import { PartitionReader } from '../../src/kafka/watch/partition-reader.ts';
import type { MoveWatch } from '../../src/messages/groups/consumer-move.ts';
import type { Comparison, ComparisonContext } from '../../src/messages/parity/comparison.ts';
import { EndpointComparison } from '../../src/messages/parity/endpoint-comparison.ts';
import { TopicComparison } from '../../src/messages/parity/topic-comparison.ts';
import type { ParityStore } from '../../src/state/parity-store.ts';
import type { CheckConfig, ConsumersConfig } from '../config/parity-schema.ts';
import type { Side } from '../control/api/parity.ts';
import { describeEndpoint, HttpEndpoint } from './endpoint.ts';

export const topicOf = ({ topics }: KafkaAddress) => topics[0] as string;

export const readerOf = (address: KafkaAddress, { log }: Runtime, signal: AbortSignal) =>
  new PartitionReader(address, topicOf(address), log, signal);

export function comparisonOf(config: CheckConfig, context: ComparisonContext): Comparison {
  const reader = (address: KafkaAddress) => readerOf(address, context.runtime, context.signal);
  return 'url' in config.new
    ? new EndpointComparison(reader(config.old), new HttpEndpoint(config.new, config.settings.id), context)
    : new TopicComparison({ old: reader(config.old), new: reader(config.new) }, context);
}

export function moveWatchOf(old: KafkaAddress, config: ConsumersConfig, runtime: Runtime, signal: AbortSignal) {
  const cluster = (address: KafkaAddress) => ({
    topic: readerOf(address, runtime, signal),
    groups: new GroupWatcher(address, topicOf(address), runtime.log, signal),
  });
  const pause = () => runtime.sleep(0, signal);
  return { old: cluster(old), mirror: cluster(config.mirror), named: config.groups, pause } satisfies MoveWatch;
}

/** The part of a status that does not depend on who runs the check. */
export function standingOf(config: CheckConfig, { record }: ParityStore, comparison: Comparison | null) {
  const side = (which: Side) => {
    const address = config[which];
    return {
      url: 'url' in address ? describeEndpoint(address) : describeKafka(address),
      unread: comparison?.feeds.find((feed) => feed.side === which)?.unread ?? 0,
      waiting: record[which].waiting,
    };
  };
  const { name, windowMs } = config.settings;
  return { name, ...record.counts, old: side('old'), new: side('new'), window_ms: windowMs, reset_ms: record.resetMs };
}
