import { isSea } from 'node:sea';
import type { Connection } from 'mysql2/promise';
import { readPlaces } from '../config/places.ts';
import { syncRows } from '../control/api/force-sync.ts';
import { ControlClient, ControlFault } from '../control/client.ts';
import { demoConfig } from './config.ts';
import { connect, type DemoServer, startServers } from './mariadb.ts';
import { OldTool } from './old-tool.ts';
import { Shop, type Step } from './shop.ts';
import { BUYER_SHARDS, SELLER_SCHEMA, SELLER_SHARDS, SHOP_SCHEMA } from './shop-schema.ts';
import { spoilSettlement, startCutover } from './story.ts';
import { runTraffic } from './traffic.ts';
import { whenReady } from './when-ready.ts';
import type { Workspace } from './workspace.ts';

const SEED = 1;
/** Of each buyer shard. */
const PAST = { customers: 150, orders: 400 };
const SYNC_EVERY_MS = 1000;

async function openShop(source: DemoServer, shard: number, signal: AbortSignal) {
  const connection = await connect(source, signal);
  const shop = new Shop(SEED, shard);
  const database = `CREATE DATABASE buyer_${shard}; USE buyer_${shard}`;
  for (const sql of [database, SHOP_SCHEMA, ...shop.history(PAST.customers, PAST.orders)]) await connection.query(sql);
  return { connection, shop };
}

async function createSellers(target: Connection): Promise<void> {
  for (let shard = 0; shard < SELLER_SHARDS; shard++)
    await target.query(`CREATE DATABASE seller_${shard}; USE seller_${shard}; ${SELLER_SCHEMA}`);
}

/** Runs `tandem run` as an operator would. Gives a client of it. */
function startAgent(workspace: Workspace, source: DemoServer, target: DemoServer): ControlClient {
  const config = workspace.write('tandem.yaml', demoConfig(source, target));
  const script = isSea() ? [] : process.argv.slice(1, 2);
  workspace.serve({
    name: 'agent',
    command: [process.execPath, ...script, 'run', '-c', config],
    env: { SOURCE_PASSWORD: source.password, TARGET_PASSWORD: target.password },
  });
  return new ControlClient(readPlaces(config, {}).socket);
}

/** The application wants a paid order on its seller's shard at once. It makes one call at a time, and shrugs off a failure. */
function forceSyncCaller(client: ControlClient, signal: AbortSignal): (orderId: number) => void {
  let nextMs = 0;
  return (id) => {
    if (performance.now() < nextMs) return;
    nextMs = Number.POSITIVE_INFINITY;
    const rest = () => {
      nextMs = performance.now() + SYNC_EVERY_MS;
    };
    syncRows(client, 'sellers', { table: 'orders', key: { id } }, signal).then(rest, rest);
  };
}

/** Starts the servers, the shop, its old tool and an agent. Gives a client of that agent, while the story is still being set. */
export async function startPlayground(workspace: Workspace, signal: AbortSignal): Promise<ControlClient> {
  const { source, target } = await startServers(workspace);
  const both = () => Promise.all([connect(source, signal), connect(target, signal)]);
  const [[ownSource, ownTarget], oldConnections] = await Promise.all([both(), both()]);
  const [shops] = await Promise.all([
    Promise.all(Array.from({ length: BUYER_SHARDS }, (_, shard) => openShop(source, shard, signal))),
    createSellers(ownTarget),
  ]);
  const oldTool = new OldTool(...oldConnections, workspace.folder);
  await oldTool.copyAll();

  const client = startAgent(workspace, source, target);
  const sync = forceSyncCaller(client, signal);
  const onCommit = ({ order }: Step) => {
    if (order) oldTool.note(order);
    if (order?.status === 'paid') sync(order.id);
  };
  // Each ends only with the demo, or with a server, which the workspace reports.
  const running = [
    oldTool.run(signal),
    ...shops.map(({ connection, shop }) => runTraffic(connection, shop, onCommit, signal)),
  ];
  void Promise.allSettled(running);

  await whenReady('agent', () => client.status(signal), signal);
  for (const part of [startCutover(client, signal), spoilSettlement(client, ownSource, ownTarget, signal)]) {
    // The agent refuses a step when a quick visitor has paused or drilled the pipeline, and the console says why.
    part.catch((error: unknown) => error instanceof ControlFault || workspace.fail(error));
  }
  return client;
}
