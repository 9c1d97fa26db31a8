import { appendFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { spanOf } from '../../ui/draw/text.ts';
import { entryRows } from '../../ui/views/dlq/entry-rows.ts';
import { tandemCommand } from '../support/agent.ts';
import { EARLIER_OUTPUT, Terminal } from '../support/terminal.ts';
import { pipeline, ScriptedAgent } from './scripted-agent.ts';

// What the screen says must be what holds, and what a key would do.

const attach = async (agent: ScriptedAgent) => new Terminal([...(await tandemCommand()), '--socket', agent.socket]);

const {
  tables: [orders],
  shards: [shard],
} = pipeline('shop');
const tables = ['live', 'shadow', 'verify'].map((stage, at) => ({
  ...orders,
  name: `t${at + 1}`,
  stage,
  wave: at + 1,
}));
const entry = {
  id: 1,
  pipeline: 'a',
  shard: 0,
  table: 'orders',
  key: { id: '7' },
  reason: 'missing',
  state: 'open',
  error: null,
  opened_ms: 0,
};

test.concurrent('a pipeline that stands still shows no streaming tables and no low lag', async () => {
  const still = { state: 'retrying', lag_ms: 15_000 };
  using agent = await ScriptedAgent.start([pipeline('shop', { ...still, shards: [{ ...shard, ...still }] })]);
  using terminal = await attach(agent);
  const screen = await terminal.answer('1', /Tables +1 waiting/, '2', /orders +waiting/);
  expect(screen).toMatch(/Lag p50 +not known: it is retrying/);
  expect(screen).not.toMatch(/streaming|apply/);
});

test.concurrent('shadow is shown for the wave that its key would move, and a resync counts what it writes', async () => {
  using agent = await ScriptedAgent.start([pipeline('shop', { tables, stage: 'mixed' })]);
  const waves = tables.map((table) => ({
    ...table,
    gates: [],
    next: 'Wait.',
    tables: [{ ...table, gates: [], in_stage_ms: 0 }],
  }));
  agent.answers['/v1/pipelines/shop/cutover'] = { waves };
  using terminal = await attach(agent);
  await terminal.shows('R resync');
  await terminal.answer('R', /Resync shop \(2 tables\)[\s\S]*leaves out 1 table/, 'n', 'R resync');
  terminal.press('4');
  await terminal.shows(/Old-tool shadow +off +for wave 1; 1 of 3 tables[\s\S]*s shadow→on/);
  terminal.type('jj');
  await terminal.shows(/Old-tool shadow +on +for wave 2[\s\S]*s shadow→off/);
});

test.concurrent('entries of two pipelines can be told apart, and a question says which stay out', async () => {
  using agent = await ScriptedAgent.start([pipeline('a'), pipeline('b')]);
  const entries = [entry, { ...entry, id: 2, pipeline: 'b', reason: 'unverified' }];
  agent.answers['/v1/dlq/groups'] = entries.map((one) => ({ ...one, count: 1 }));
  agent.answers['/v1/dlq/page'] = { entries, next_after_id: null, total: 2 };
  agent.answers['/v1/dlq/discard/scope'] = { entries: 1, deletes: 0, left_alone: 0, through_id: 2 };
  using terminal = await attach(agent);
  await terminal.shows('> a');
  await terminal.answer(
    '3',
    /2 causes[\s\S]*#1 +missing +a +orders.*\n +#2 +unverified +b +orders/,
    'D',
    /Discard 1 entry[\s\S]*Unverified ones stay out/,
  );
});

test.concurrent('Ctrl-L mends a screen that a broadcast has shifted, also under a question', async () => {
  using agent = await ScriptedAgent.start([pipeline('shop')]);
  using terminal = await attach(agent);
  await terminal.shows('p pause');
  terminal.press('p');
  await terminal.shows('Pause shop?');
  appendFileSync(`/proc/${await terminal.pid()}/fd/1`, '\r\nBroadcast message\r\n\r\n');
  expect(await terminal.shows('Broadcast')).not.toMatch(/^Tandem/);
  terminal.press('C-l');
  expect(await terminal.shows(/^Tandem[\s\S]*Pause shop\?[\s\S]*y pause/)).not.toContain('Broadcast');
  agent.report([pipeline('shop', { changes_per_s: 777 })]);
  terminal.press('n');
  await terminal.shows(/^Tandem.*\n OK .*\n.*\n +PIPELINE.*\n> shop .* 777 [\s\S]*p pause/);
});

test.concurrent('no row is left behind in a terminal that has grown', async () => {
  using agent = await ScriptedAgent.start([pipeline('shop')]);
  agent.answers['/v1/events/latest'] = Array.from({ length: 30 }, (_, n) => ({
    id: 99 - n,
    time_ms: Date.now(),
    pipeline: 'shop',
    user: null,
    message: `Event ${n} `.repeat(n % 3 ? 2 : 12),
  }));
  using terminal = await attach(agent);
  await terminal.shows('q detach');
  terminal.resize(200, 50);
  await terminal.shows(/─{170}/);
  terminal.press('5');
  await terminal.shows(/newest first[\s\S]*Event 29/);
  terminal.press('q');
  await terminal.restored();
  expect(terminal.screen().trim()).toBe(EARLIER_OUTPUT);
});

test('in a wide row, the columns that differ come first', () => {
  const columns = Array.from({ length: 80 }, (_, n) => ({
    name: `c${n}`,
    source: '1',
    target: n === 70 ? '2' : '1',
    differs: n === 70,
  }));
  const detail = {
    ...entry,
    rows: { on_source: true, on_target: true, columns },
    replay: { outcome: 'updated' },
    history: [],
  };
  const lines = entryRows(detail, 80).map((row) => row.map((piece) => spanOf(piece).text).join(''));
  expect(lines.slice(0, 8).join('\n')).toMatch(/≠ c70 +1 +2 *\n {2}c0 /);
});
