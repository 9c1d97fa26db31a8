import { test } from 'vitest';
import { FINDING_KINDS } from '../../agent/control/api/parity.ts';
import { tandemCommand } from '../support/agent.ts';
import { Terminal } from '../support/terminal.ts';
import { pipeline, ScriptedAgent } from './scripted-agent.ts';

const check = {
  name: 'order-events',
  state: 'following',
  problem: null,
  ...Object.fromEntries(FINDING_KINDS.map((kind) => [kind, 0])),
  missing: 3,
  different: 1250,
  compared: 30_000_000,
  late: 0,
  old: { url: 'kafka://old:9092/orders', unread: 0, waiting: 12 },
  new: { url: 'kafka://new:9092/orders', unread: 40, waiting: 0 },
  window_ms: 120_000,
  reset_ms: null,
  compared_per_s: 347,
  consumers: { active_on_both: ['billing'], problem: null },
};
const report = {
  ...check,
  fields: [
    { kind: 'retyped', path: 'items[].price', count: 1248, samples: [{ id: '7/paid', old: '10', new: '"10"' }] },
    { kind: 'changed', path: 'buyer.이름', count: 2, samples: [{ id: '9/paid', old: '"가"', new: '"\x1b[2J"' }] },
  ],
  samples: {
    ...Object.fromEntries(FINDING_KINDS.map((kind) => [kind, []])),
    missing: [1, 2, 3].map((n) => ({ id: `${n}/paid`, side: 'old', partition: 2, offset: n, detail: null })),
    different: [{ id: '7/paid', side: 'new', partition: 0, offset: 5, detail: 'items[].price' }],
  },
};
const groups = [
  {
    group: 'billing',
    verdict: 'active_on_both',
    again: 0,
    miss: 0,
    active_on_old: true,
    active_on_new: true,
    advice: 'Stop it.',
  },
  { group: 'search', verdict: 'would_repeat', again: 1200, miss: 0, advice: 'Wait for the next sync.' },
  { group: 'mail', verdict: 'not_synced', again: null, miss: null, advice: 'It has no offsets.' },
];
const relay = (ramp: object) =>
  pipeline('outbox', {
    breakers: [],
    publishing: {
      ...{ mode: 'outbox', role: 'leader', leader: 'app1, pid 7', topic: 'orders', messages_total: 1500, parked: 0 },
      ramp: { percent: 25, key: 'order_id', awaited: 40, held: 2, oldest_wait_ms: 3000, not_ready: null, ...ramp },
    },
  });

async function start(...args: string[]) {
  const agent = await ScriptedAgent.start([relay({})], { parity: { checks: [check] } });
  agent.answers['/v1/parity/order-events'] = report;
  agent.answers['/v1/parity/order-events/consumers'] = { taken_ms: 0, groups };
  agent.answers['/v1/pipelines/outbox/ramp'] = { percent: 25, message: 'Done as asked.' };
  const terminal = new Terminal([...(await tandemCommand()), '--socket', agent.socket, 'console', ...args]);
  await terminal.shows('6 Messages');
  terminal.press('6');
  const changes = () => agent.posts;
  return { agent, terminal, changes, [Symbol.dispose]: () => [terminal, agent].map((one) => one[Symbol.dispose]()) };
}

test.concurrent('parity, the groups and the ramp each show at 80 by 24, and a change asks first', async ({
  expect,
}) => {
  using ui = await start();
  const { agent, terminal, changes } = ui;
  const first = await terminal.shows(/items\[\]\.price +retyped +1,248 of 30,000,000 +10 → "10"/);
  expect(first).toMatch(/> order-events +parity +following +3 missing, 1,250 different/);
  expect(first).toMatch(/groups +watching +on both clusters: billing.*\n +outbox +ramp +streaming .* 25% new, 2 held/);
  expect(first).toContain('"가" → "\\x1b[2J"');
  await terminal.answer('Enter', /missing: the first 3 of 3[\s\S]*2\/paid at old 2:2/, 'Escape', 'Enter open');
  await terminal.answer('D', 'Clear the findings of order-events?', 'Enter', 'Enter open');
  terminal.press('j');
  await terminal.shows(/search +would repeat +1,200 +0[\s\S]*mail +not synced +- +-/);
  await terminal.answer('Enter', 'Wait for the next sync.', 'Escape', 'Enter open');
  terminal.press('j');
  await terminal.shows('25% of order_id values');
  await terminal.answer('?', 'Raise the ramp by a step', 'Escape', 'Enter open');
  await terminal.answer('+', 'from 25% to 50%?', 'n', 'Enter open');
  expect(changes()).toEqual([]);
  await terminal.answer('-', 'from 25% to 10%?', 'y', 'Done as asked.');
  expect(changes()).toEqual(['/v1/pipelines/outbox/ramp']);

  agent.report([relay({ percent: 0, not_ready: 'Nothing is mirrored.' })], { parity: { checks: [check] } });
  await terminal.shows('Not ready Nothing is mirrored.');
  await terminal.answer('-', 'at 0% already', '+', 'raise anyway');
  await terminal.answer('y', 'raise anyway', 'n', 'Enter open');
  await terminal.answer('g', '> order-events', 'D', 'Clear the findings');
  terminal.press('y');
  await expect
    .poll(changes, { timeout: 30_000 })
    .toEqual(['/v1/pipelines/outbox/ramp', '/v1/parity/order-events/reset']);
});

test.concurrent('a read-only console changes nothing', async ({ expect }) => {
  using ui = await start('--read-only');
  await ui.terminal.shows('items[].price');
  await ui.terminal.answer('D', /Not now: .*read-only/, 'G', '25% of order_id values');
  await ui.terminal.answer('+', /Not now: .*read-only/, 'y', '> outbox');
  ui.terminal.press('k');
  await ui.terminal.shows('would repeat');
  expect(ui.changes()).toEqual([]);
});
