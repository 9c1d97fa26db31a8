import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Agent } from '../../support/agent.ts';
import { Broker } from '../../support/kafka.ts';
import { seeded } from '../../support/traffic.ts';
import { until } from '../../support/until.ts';
import { type Rig, useRigs } from './rig.ts';

const newRig = useRigs(() => Broker.start());

/** Rows are written for a while and then left alone, so that no later change can cover for a lost or a late one. */
function startLoad(rig: Rig) {
  const random = seeded(7);
  let [rounds, isOn] = [0, true];
  const ended = (async () => {
    for (; isOn; rounds++, await sleep(40)) {
      const row = () => [rounds * 10 + random(150), random(4) ? random(1e6) : null] as [number, number];
      const messages = await rig.set(Array.from({ length: 40 }, row));
      await until('the broker to take them', () => rig.send(messages).then(() => true), 200_000);
    }
  })();
  ended.catch(() => {});
  return {
    advance(goal = rounds + 10) {
      return until('more load', () => rounds > goal, 200_000);
    },
    stop() {
      isOn = false;
      return ended;
    },
  };
}

test('three agents share twelve partitions while one is killed, one is frozen, and the broker restarts', async () => {
  await using bare = Object.assign(await newRig({ partitions: 12 }), { name: 'bare' });
  await using sourced = Object.assign(await newRig({ partitions: 12, hasSource: true }), { name: 'sourced' });
  const rigs = [bare, sourced];
  const pipelines = Object.fromEntries(rigs.map((rig) => [rig.name, rig.config({ verify: { delay: '2s' } })]));
  const [killed, frozen, steady] = await Promise.all([0, 1, 2].map(() => Agent.start({ pipelines })));
  for (const rig of rigs) rig.agents.push(killed, frozen, steady);
  const shared = (...agents: Agent[]) => Promise.all(rigs.map((rig) => rig.shared(...agents)));
  await shared(killed, frozen, steady);
  await steady.wait();
  const loads = rigs.map(startLoad);
  const moreLoad = () => Promise.all(loads.map((load) => load.advance()));

  await moreLoad();
  await killed.kill();
  await shared(frozen, steady);
  await killed.launch();
  await shared(killed, frozen, steady);
  frozen.signal('SIGSTOP');
  await shared(killed, steady);
  await moreLoad();
  frozen.signal('SIGCONT');
  await shared(steady, killed, frozen);
  await (bare.cluster as Broker).kill();
  await (bare.cluster as Broker).launch();
  await moreLoad();
  await shared(killed, frozen, steady);
  await Promise.all(loads.map((load) => load.stop()));

  for (const rig of rigs) {
    for (const agent of [steady, killed, frozen]) await rig.expectEqual(agent);
    expect(await rig.committed(steady)).toEqual(await rig.ends());
  }
  expect(bare.output).not.toContain('"level":"error"');
}, 600_000);
