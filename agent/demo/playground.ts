import { isSea } from 'node:sea';
import { readPlaces } from '../config/places.ts';
import { ControlClient } from '../control/client.ts';
import { connect, type DemoServer, startServers } from './mariadb.ts';
import { Shop } from './shop.ts';
import { SHOP_SCHEMA } from './shop-schema.ts';
import { runTraffic } from './traffic.ts';
import { whenReady } from './when-ready.ts';
import type { Workspace } from './workspace.ts';

const SEED = 1;
const PAST = { customers: 2000, orders: 10_000 };

async function openShop(source: DemoServer, signal: AbortSignal): Promise<void> {
  const connection = await connect(source, signal);
  // The workspace reports a lost server, with its log.
  connection.on('error', () => {});
  const shop = new Shop(SEED);
  for (const sql of [SHOP_SCHEMA, ...shop.history(PAST.customers, PAST.orders)]) await connection.query(sql);
  runTraffic(connection, shop, signal).catch(() => connection.destroy());
}

/** Runs `tandem run` as an operator would. Gives its config file. */
function startAgent(workspace: Workspace, source: DemoServer, target: DemoServer): string {
  const url = ({ port, database }: DemoServer, variable: string) =>
    `mysql://root:\${${variable}}@127.0.0.1:${port}/${database}`;
  const config = workspace.write(
    'tandem.yaml',
    `pipelines:
  shop:
    source: ${url(source, 'SOURCE_PASSWORD')}
    target: ${url(target, 'TARGET_PASSWORD')}
`,
  );
  const script = isSea() ? [] : process.argv.slice(1, 2);
  workspace.serve({
    name: 'agent',
    command: [process.execPath, ...script, 'run', '-c', config],
    env: { SOURCE_PASSWORD: source.password, TARGET_PASSWORD: target.password },
  });
  return config;
}

/** Starts two servers, a shop's traffic and an agent that copies it. Gives a client of that agent. */
export async function startPlayground(workspace: Workspace, signal: AbortSignal): Promise<ControlClient> {
  const { source, target } = await startServers(workspace);
  await openShop(source, signal);
  await (await connect(target, signal)).end();
  const client = new ControlClient(readPlaces(startAgent(workspace, source, target), {}).socket);
  await whenReady('agent', () => client.status(signal), signal);
  return client;
}
