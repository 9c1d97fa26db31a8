import { expect, test } from 'vitest';
import { useRigs } from '../kafka/consume/rig.ts';
import { errorsOfCheck, heldIn, pipeline, refused } from './rig.ts';

const newRig = useRigs();

test("a group's agents share its claims, which keep out a pipeline of the same name that reads the binlog", async () => {
  await using rig = await newRig({ hasSource: true, partitions: 2 });
  const first = await rig.start();
  await rig.write([[1, 1]]);
  await rig.expectEqual(first);
  const second = await rig.start();
  await rig.shared(first, second);
  expect(await errorsOfCheck(second)).toEqual([]);

  await first.stop();
  await rig.shared(second);
  await using _rival = await refused(pipeline(rig.source, rig.target, { stage: 'live' }), 'target_shared');
  await rig.write([[2, 2]]);
  await rig.expectEqual(second);
  expect(await heldIn(second)).toEqual([]);
});
