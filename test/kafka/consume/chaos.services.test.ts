import { expect, test } from 'vitest';
import { Broker } from '../../support/kafka.ts';
import { seeded } from '../../support/traffic.ts';
import { until } from '../../support/until.ts';
import { useRigs } from './rig.ts';

const newRig = useRigs(() => Broker.start());

test('three agents share twelve partitions while one is killed, one is frozen, and the broker restarts', async () => {
  // Rows are written for a while and then left alone, so that no later change can cover for a lost or a late one.
  const groups = await Promise.all(
    [false, true].map(async (hasSource) => {
      const rig = await newRig({ partitions: 12, hasSource });
      const [killed, frozen, steady] = await Promise.all([0, 1, 2].map(() => rig.start({ verify: { delay: '2s' } })));
      await rig.shared(killed, frozen, steady);
      await steady.wait();
      const group = { rig, killed, frozen, steady, rounds: 0, isLoaded: true, load: null };
      const random = seeded(7);
      group.load = (async () => {
        for (; group.isLoaded; group.rounds++) {
          const row = () => [group.rounds * 5 + random(100), random(4) ? random(1e6) : null] as [number, number];
          const messages = await rig.set(Array.from({ length: 25 }, row));
          await until('the broker to take them', () => rig.send(messages).then(() => true), 200_000);
          await new Promise((resolve) => setTimeout(resolve, 20));
        }
      })();
      return group;
    }),
  );
  await using _rigs = { [Symbol.asyncDispose]: () => each(({ rig }) => rig[Symbol.asyncDispose]()) };
  const each = (work: (group: (typeof groups)[number]) => unknown) => Promise.all(groups.map(work));
  const moreLoad = () =>
    each((group) => {
      const goal = group.rounds + 20;
      return until('more load', () => group.rounds > goal, 200_000);
    });

  await moreLoad();
  await each(async ({ rig, killed, frozen, steady }) => {
    await killed.kill();
    await rig.shared(frozen, steady);
    await killed.launch();
    await rig.shared(killed, frozen, steady);
    frozen.signal('SIGSTOP');
    await rig.shared(killed, steady);
  });
  await moreLoad();
  await each(({ frozen }) => frozen.signal('SIGCONT'));
  await each(({ rig, killed, frozen, steady }) => rig.shared(steady, killed, frozen));
  const broker = groups[0].rig.cluster as Broker;
  await broker.kill();
  await broker.launch();
  await moreLoad();

  await each(async (group) => {
    const { rig, killed, frozen, steady } = group;
    await rig.shared(killed, frozen, steady);
    group.isLoaded = false;
    await group.load;
    for (const agent of [steady, killed, frozen]) await rig.expectEqual(agent);
    expect(await rig.committed(steady)).toEqual(await rig.ends());
    expect(rig.output).not.toContain('"level":"error"');
  });
});
