import { readdirSync, readFileSync } from 'node:fs';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { Server } from '../support/server.ts';
import { churn, Traffic } from '../support/traffic.ts';

/** Restarts a busy pipeline by reloading its config, and samples the agent's use of things after each tenth of that. */
export async function runReloads(count: number) {
  await using server = await Server.start([], 'mariadb');
  const [source, target] = [await server.database(), await server.database()];
  await source.query('CREATE TABLE t (id INT PRIMARY KEY, v INT)');
  const config = (lanes: number) => ({ source: source.url, target: target.url, lanes });
  await using agent = await Agent.start(config(1));
  await using traffic = new Traffic(source, (random) => `${churn(500)(random)}; DO SLEEP(0.005)`);
  const samples = [];
  for (let reload = 1; reload <= count; reload++) {
    agent.rewrite(config(1 + (reload % 2)));
    await agent.client.reload();
    await agent.wait();
    if (reload % (count / 10) !== 0) continue;
    samples.push({
      reloads: reload,
      memoryMb: Math.round(Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${agent.pid}/status`, 'utf8'))[1]) / 1024),
      handles: readdirSync(`/proc/${agent.pid}/fd`).length,
      connections: await server.admin.value(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND <> 'Binlog Dump'",
      ),
    });
  }
  await traffic.stop();
  await agent.wait();
  return { samples, differences: await differences(source, target) };
}

/** The least of the last three samples, less the most of the middle three: above zero only if it is still rising. */
export function growth(samples: Record<string, number>[], what: string): number {
  const values = samples.map((sample) => sample[what]);
  return Math.min(...values.slice(-3)) - Math.max(...values.slice(2, 5));
}
