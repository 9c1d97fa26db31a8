import type { DemoServer } from './mariadb.ts';
import { HOOKS } from './old-tool.ts';
import { BUYER_SHARDS, SELLER_SHARDS } from './shop-schema.ts';

/** A real cutover's config, with seconds in place of days. */
export function demoConfig(source: DemoServer, target: DemoServer): string {
  const url = ({ name, port }: DemoServer, database: string) =>
    `"mysql://root:\${${name.toUpperCase()}_PASSWORD}@127.0.0.1:${port}/${database}"`;
  const shards = (server: DemoServer, kind: string, count: number) =>
    Array.from({ length: count }, (_, shard) => url(server, `${kind}_${shard}`)).join(', ');
  const buyers = shards(source, 'buyer', BUYER_SHARDS);
  const byOrder = '{ table: orders, match: { order_id: id }, column: seller_id }';
  return `alerts: { lag: 5s, dlq_age: 2m }
pipelines:
  sellers:
    source: [${buyers}]
    target: { shards: [${shards(target, 'seller', SELLER_SHARDS)}] }
    tables:
      orders: { shard_by: seller_id, wave: 1 }
      order_items: { shard_by: ${byOrder}, wave: 2 }
      deliveries: { shard_by: seller_id, wave: 2 }
      payments: { shard_by: ${byOrder}, wave: 3 }
    stage: verify
    lanes: 2
    verify: { delay: 6s }
    repair: { after: 20s, recheck_after: 20s }
    gates: { min_verify: 10s, min_shadow: 15s, max_lag: 3s }
    old_tool: { stamp_column: sync_seq, unit: ms, max_lag: 6s, start: "${HOOKS.start}", stop: "${HOOKS.stop}" }
  settlement:
    source: [${buyers}]
    target: ${url(target, 'settlement')}
    tables: [orders, payments]
    lanes: 2
    verify: { delay: 6s }
    # Off, so that the wrong rows wait for a visitor.
    repair: { auto: false, after: 10s }
`;
}
