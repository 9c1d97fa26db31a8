import { Agent } from '../support/agent.ts';
import type { Database } from '../support/database.ts';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';

export const DATABASE = 'shop';
/** The second pipeline spreads these tables by id, so that a row's dependents are mostly on other shards. */
export const SHARDS = ['shop_0', 'shop_1', 'shop_2'];
export const SHARDED_TABLES = ['accounts', 'orders', 'items', 'notes'];
const DURABLE = ['--sync-binlog=1', '--innodb-flush-log-at-trx-commit=1'];
const REPLICATING = [...DURABLE, '--log-slave-updates', '--gtid-strict-mode'];

const follow = (replica: Server, primary: Server) =>
  replica.admin.query(`SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER TO master_host = '127.0.0.1',
    master_port = ${primary.port}, master_user = 'root', master_use_gtid = slave_pos, master_connect_retry = 1; START SLAVE`);

/** A source with a replica to fail over to, a target, a proxy before each, and an agent with two pipelines and repair off. */
export class Rig {
  primary: Server;
  standby: Server;
  target: Server;
  proxies: { source: FaultProxy; target: FaultProxy };
  agent: Agent;
  readonly #stack = new AsyncDisposableStack();

  static async start(schema: string, checks: boolean): Promise<Rig> {
    const rig = new Rig();
    const stack = rig.#stack;
    const start = async (args: string[]) => stack.use(await Server.start(args, 'mariadb'));
    [rig.primary, rig.standby, rig.target] = [await start(REPLICATING), await start(REPLICATING), await start(DURABLE)];
    await follow(rig.standby, rig.primary);
    await (await rig.primary.database(DATABASE)).query(schema);
    rig.proxies = {
      source: stack.use(await FaultProxy.start(rig.primary.port)),
      target: stack.use(await FaultProxy.start(rig.target.port)),
    };
    const url = (side: 'source' | 'target', name = DATABASE) => rig.proxies[side].url({ name });
    const verify = checks ? { delay: '1s', sweep_every: '20s' } : { enabled: false };
    const both = { source: url('source'), schema: 'mirror', repair: { auto: false }, verify };
    const tables = { ...Object.fromEntries(SHARDED_TABLES.map((table) => [table, { shard_by: 'id' }])), '*': {} };
    const pipelines = {
      main: { ...both, target: url('target') },
      sharded: { ...both, target: { shards: SHARDS.map((name) => url('target', name)) }, tables, lanes: 2 },
    };
    rig.agent = stack.use(await Agent.start({ pipelines }));
    await rig.agent.wait();
    return rig;
  }

  source(): Promise<Database> {
    return this.primary.session(DATABASE);
  }

  /** Swaps the primary and its replica behind the same address. Nothing may write meanwhile. */
  async failOver(): Promise<void> {
    const { primary, standby, proxies } = this;
    await until('the replica to catch up', async () => {
      const position = await primary.admin.value('SELECT @@gtid_binlog_pos');
      return (await standby.admin.value('SELECT MASTER_GTID_WAIT(?, 1)', [position])) === 0;
    });
    await standby.admin.query('STOP SLAVE; RESET SLAVE ALL');
    [this.primary, this.standby] = [standby, primary];
    proxies.source.upstreamPort = standby.port;
    proxies.source.cut();
    await follow(primary, standby);
  }

  [Symbol.asyncDispose]() {
    return this.#stack.disposeAsync();
  }
}
