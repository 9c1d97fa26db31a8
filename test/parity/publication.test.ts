import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { ParityStore } from '../../src/state/parity-store.ts';
import { Rig } from './rig.ts';

const range = (from: number, to: number) => Array.from({ length: to - from }, (_, at) => from + at);

test('a message is missing a window after it was overtaken, and a late partner takes that back', async () => {
  const rig = new Rig();
  rig.old.send(1);
  await rig.run(30);
  rig.both(2);
  await rig.run(9);
  expect(rig.findings).toEqual({});
  await rig.run(8);
  expect([rig.findings, rig.ids('missing')]).toEqual([{ missing: 1 }, [1]]);
  rig.restart();
  rig.new.send(1, 1, { more: true });
  await rig.run(1);
  expect([rig.findings, rig.ids('missing'), rig.store.record.counts.late]).toEqual([{ different: 1 }, [], 1]);
});

test.each(['old', 'new'])('the %s publisher may stay far behind for good, with keys out of step', async (slow) => {
  const rig = new Rig(3, 2);
  const [behind, ahead] = slow === 'old' ? [rig.old, rig.new] : [rig.new, rig.old];
  rig.both(0);
  await rig.run(1000, (second) => {
    ahead.send(second + 2);
    // It falls behind by 30 windows, and swaps neighbours.
    if (second % 10 >= 3) behind.send((behind.partitions.flat().length + 1) ^ 1);
    expect(rig.findings).toEqual({});
  });
  expect(rig.store.record.counts.compared).toBe(701);
});

test('a silent side is only behind until max_silence', async () => {
  const rig = new Rig();
  rig.both(1);
  for (const id of range(2, 7)) rig.old.send(id);
  await rig.run(99);
  expect([rig.findings, rig.store.record.old.waiting]).toEqual([{}, 5]);
  await rig.run(10);
  expect([rig.findings, rig.store.record.old.waiting]).toEqual([{ missing: 5 }, 0]);
});

test.each(['an outage', 'an open transaction'])('a partner behind %s is never missing', async (obstacle) => {
  const rig = new Rig();
  rig.old.send(0);
  rig.both(1);
  await rig.run(1);
  rig.new.send(0);
  if (obstacle === 'an outage') rig.new.isDown = true;
  else rig.new.stable = 1;
  await rig.run(300, () => expect(rig.findings).toEqual({}));
  Object.assign(rig.new, { isDown: false, stable: 9 });
  await rig.run(30);
  expect([rig.findings, rig.store.record.counts]).toMatchObject([{}, { compared: 2, late: 0 }]);
});

test('a partner deep in a backlog is never missing', async () => {
  const rig = new Rig(1, 2);
  rig.old.send(0);
  rig.both(1, ...range(1, 300).map((half) => half * 2));
  rig.new.send(0);
  rig.new.perFetch = () => 1;
  await rig.run(330, () => expect(rig.findings).toEqual({}));
  expect(rig.store.record.counts).toMatchObject({ compared: 301, late: 0 });
});

test('ids are pruned while it runs and in a backlog, and a field that comes later is caught', async () => {
  const rig = new Rig(2, 3);
  let most = 0;
  await rig.run(500, (second) => {
    rig.both(second * 2, second * 2 + 1);
    most = Math.max(most, rig.rows);
  });
  for (const id of range(1000, 5000)) {
    rig.both(id);
    rig.nowMs += 1000;
  }
  rig.old.perFetch = () => 15;
  rig.new.perFetch = () => 10;
  await rig.run(200, () => {
    most = Math.max(most, rig.rows);
  });
  expect([rig.store.record.counts.compared, rig.rows, rig.findings]).toEqual([5000, 0, {}]);
  expect(most).toBeLessThan(150);
  rig.old.send(5000, 5000, { coupon: 'x' });
  rig.new.send(5000);
  await rig.run(1);
  expect(rig.store.findings.details(0).fields).toMatchObject([{ kind: 'missing', path: 'coupon', count: 1 }]);
});

test('findings do not depend on partition counts, the pace of reading, or restarts', async () => {
  const plan = fc.record({
    partitions: fc.tuple(fc.integer({ min: 1, max: 4 }), fc.integer({ min: 1, max: 4 })),
    old: fc.array(fc.nat(29), { maxLength: 40, size: 'max' }),
    fresh: fc.array(fc.nat(29), { maxLength: 40, size: 'max' }),
    paces: fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 23, maxLength: 23 }),
  });
  const keyOf = (id: number) => id % 5;
  const property = fc.asyncProperty(plan, async ({ partitions, old, fresh, paces }) => {
    const rig = new Rig(...partitions, { max_silence: '20s' });
    for (const id of old) rig.old.send(id, keyOf(id));
    for (const id of fresh) rig.new.send(id, keyOf(id), id % 7 === 0 ? { odd: 1 } : {});
    let turn = 0;
    const pace = () => paces[turn++ % paces.length];
    rig.old.perFetch = rig.new.perFetch = pace;
    await rig.run(80, () => pace() === 1 && rig.restart());

    const firsts = [...new Set(fresh)];
    const paired = firsts.filter((id) => old.includes(id));
    const isOvertaken = (id: number, at: number) =>
      paired.slice(0, at).some((other) => keyOf(other) === keyOf(id) && old.indexOf(other) > old.indexOf(id));
    const expected = {
      missing: [...new Set(old)].filter((id) => !fresh.includes(id)),
      unexpected: firsts.filter((id) => !old.includes(id)),
      duplicate: fresh.filter((id, at) => fresh.indexOf(id) < at),
      different: paired.filter((id) => id % 7 === 0),
      out_of_order: paired.filter(isOvertaken),
      scattered: [],
    };
    for (const [kind, ids] of Object.entries(expected)) {
      expect([kind, rig.findings[kind] ?? 0, rig.ids(kind)]).toEqual([kind, ids.length, ids.sort((a, b) => a - b)]);
    }
    expect(rig.store.record.counts.old_repeats).toBe(old.length - new Set(old).size);
  });
  await fc.assert(property, { seed: 3, numRuns: 60 });
});

test.each([1, 100])('an old message that only shares an id is no repeat, read %i at a time', async (perFetch) => {
  const rig = new Rig(1, 1, { ignore: ['at'], tolerance: { sent: '1s' } });
  rig.old.perFetch = () => perFetch;
  for (const id of [1, 2]) for (const side of [rig.old, rig.new]) side.send(id, id, { total: 5, at: 0, sent: 0 });
  rig.old.send(1, 1, { total: 5, at: 9, sent: 9 });
  rig.old.send(2, 2, { total: 6, at: 0, sent: 0 });
  await rig.once();
  const { old_repeats } = rig.store.record.counts;
  expect([rig.findings, rig.ids('unreadable'), old_repeats]).toEqual([{ unreadable: 1 }, [2], 1]);
});

test('a key in two partitions is scattered; with no key, only unpartitioned topics have an order', async () => {
  const split = new Rig(1, 2);
  for (const id of [1, 2]) split.old.send(id, 8);
  for (const id of [1, 2]) split.new.send(id, 8, {}, id % 2);
  await split.run(1);
  expect([split.findings, split.store.record.counts.other_partition]).toEqual([{ scattered: 1 }, 1]);
  for (const partitions of [1, 2]) {
    const rig = new Rig(partitions, 1);
    for (const id of [2, 4]) rig.old.send(id, null);
    for (const id of [4, 2]) rig.new.send(id, null);
    await rig.run(1);
    expect(rig.findings).toEqual(partitions === 1 ? { out_of_order: 1 } : {});
  }
});

test('what retention takes first is counted, and a replaced topic is refused', async () => {
  const rig = new Rig();
  rig.old.send(1);
  await rig.run(1);
  rig.restart();
  for (const id of [2, 3, 4]) rig.old.send(id);
  rig.old.start = 3;
  rig.new.send(1);
  rig.new.send(4);
  await rig.run(2);
  expect([rig.findings, rig.store.record.counts.compared]).toEqual([{ unreadable: 3 }, 1]);
  rig.new.partitions[0].length = 1;
  await expect(rig.run(2)).rejects.toMatchObject({ code: 'parity_topic_replaced' });
});

test('since leaves out what came before it, and still finds partners there', async () => {
  const rig = new Rig(1, 1, { since: new Date(1e12 + 60_000).toISOString() });
  rig.old.send(1);
  rig.nowMs += 59_000;
  rig.old.send(2);
  rig.old.send(3);
  rig.nowMs += 2000;
  rig.new.send(3);
  rig.old.send(4);
  rig.both(5);
  await rig.run(200);
  expect([rig.findings, rig.ids('missing'), rig.store.record.counts.compared]).toEqual([{ missing: 1 }, [4], 2]);
});

test('a single run on topics in use waits for partners that are on their way', async () => {
  const rig = new Rig();
  rig.old.send(1);
  rig.both(2);
  for (const id of range(3, 10)) rig.old.send(id);
  let id = 3;
  rig.onSleep = () => {
    rig.new.send(id);
    rig.old.send(7 + id++);
  };
  await rig.once();
  expect([rig.findings, rig.ids('missing')]).toEqual([{ missing: 1 }, [1]]);
});

test('a reset clears findings for good, and a check that is given up leaves nothing', async () => {
  const rig = new Rig();
  rig.old.send(1);
  rig.both(2);
  await rig.run(20);
  rig.store.reset(rig.nowMs);
  rig.restart();
  rig.new.send(1);
  await rig.run(1);
  expect([rig.store.record.counts.missing, rig.ids('missing'), rig.rows > 0]).toEqual([0, [], true]);
  ParityStore.keepOnly(rig.database, []);
  while (ParityStore.tidy(rig.database));
  expect([rig.rows, rig.database.all('SELECT * FROM parity_checks')]).toEqual([0, []]);
});

test('paths made of data cannot grow the state without limit', async () => {
  const rig = new Rig();
  rig.old.perFetch = rig.new.perFetch = () => 5000;
  for (const id of range(0, 2500)) {
    rig.old.send(id, id, { [`k${id}`]: 1 });
    rig.new.send(id);
  }
  await rig.run(1);
  const { fields, samples } = rig.store.findings.details(5000);
  expect([rig.findings, fields.length, samples.different.length]).toEqual([{ different: 2500 }, 2001, 1000]);
  expect(fields[0]).toMatchObject({ path: '(other paths)', count: 500 });
});
