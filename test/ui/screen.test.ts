import { expect, test } from 'vitest';
import { tandemCommand } from '../support/agent.ts';
import { EARLIER_OUTPUT, isRunning, Terminal } from '../support/terminal.ts';
import { until } from '../support/until.ts';
import { pipeline, ScriptedAgent } from './scripted-agent.ts';

const ESC = '\x1b';
const COLOUR = new RegExp(`${ESC}\\[(\\d+;)*[349][0-7](;\\d+)*m`);

const purged = {
  code: 'log_purged',
  message: 'The source has purged binlog.000007.',
  next: 'Run `tandem resync billing`.',
};
const copying = { tables_done: 1, tables_total: 4, rows_done: 450_000, rows_total: 1_000_000, eta_ms: 12_000 };
const MIXED = [
  pipeline('orders', { dlq: { open: 12, oldest_age_ms: 90_000 } }),
  pipeline('주문내역', { state: 'copying', lag_ms: null, snapshot: copying }),
  pipeline('billing', { state: 'stopped', problem: purged, lag_ms: 200_000, changes_per_s: 0 }),
];

async function attach(agent: ScriptedAgent, options = {}, ...args: string[]) {
  return new Terminal([...(await tandemCommand()), 'console', '--socket', agent.socket, ...args], options);
}

const trimmed = (screen: string) => screen.replace(/ +$/gm, '');

test('at 80×24 it shows every pipeline, and opens on the one that needs a person', async () => {
  using agent = await ScriptedAgent.start(MIXED);
  using terminal = await attach(agent, {}, '--read-only');
  expect(trimmed(await terminal.shows(/billing[\s\S]*q detach/))).toMatchInlineSnapshot(`
    "Tandem 1.2.3  /etc/tandem.yaml                          read-only  up 3 min 20 s
     ATTENTION  A person is needed for billing.

      PIPELINE                  STATE              LAG   CHANGES/S         DLQ  COPY
      orders                    streaming         3 ms       1,204          12     -
      주문내역                  copying              -       1,204           0   45%
    > billing                   stopped     3 min 20 s           0           0     -

    ── billing ─────────────────────────────────────────────────────────────────────
    Problem  The source has purged binlog.000007.
    Next     Run \`tandem resync billing\`.

    Source   cdc@db1:3306/billing
    Target   cdc@db2:3306/billing_copy
    Tables   1 streaming
    Changes  5,000,000 since the agent started







    ↑↓ select   ? help   q detach"
  `);
});

test('the selection shows a copy in progress, and stays on its pipeline when the list changes', async () => {
  using agent = await ScriptedAgent.start(MIXED);
  using terminal = await attach(agent);
  await terminal.shows('> billing');
  terminal.press('Up');
  await terminal.shows(/45%, about 12 s left\s+450,000 of about 1,000,000 rows, 1 of 4 tables/);
  agent.report([pipeline('added'), ...MIXED]);
  expect(await terminal.shows('added')).toContain('> 주문내역');
  terminal.press('-l', 'kk');
  await terminal.shows('> added');
  terminal.press('?');
  await terminal.shows('Select the next row');
  terminal.press('j', 'Escape');
  await terminal.shows('> added');
});

test('it follows the size of the terminal, and takes no keys while too small', async () => {
  using agent = await ScriptedAgent.start(Array.from({ length: 30 }, (_, n) => pipeline(`shard${n + 1}`)));
  using terminal = await attach(agent);
  expect(await terminal.shows('shard1 (1 of 30)')).toContain('OK  Nobody is needed. Pipelines: 30 streaming.');
  terminal.press('End');
  await terminal.shows(/> shard30 [\s\S]*shard30 \(30 of 30\)/);

  terminal.resize(200, 50);
  const large = (
    await terminal.shows(/^Tandem.*\n[\s\S]* shard1 [\s\S]*> shard30 [\s\S]*─{180}[\s\S]*q detach *$/)
  ).split('\n');
  expect(large).toHaveLength(50);

  terminal.resize(40, 8);
  await terminal.shows('Too small at 40×8');
  terminal.press('Home');
  terminal.resize(41, 8);
  await terminal.shows('Too small at 41×8');
  terminal.resize(80, 24);
  const small = await terminal.shows(/^Tandem[\s\S]*\(30 of 30\)[\s\S]*q detach *$/);
  expect(small.match(/PIPELINE/g)).toHaveLength(1);
});

test('the next step stays on the screen under a problem of any length', async () => {
  const problem = { ...purged, message: `It began here. ${'And it went on. '.repeat(300)}` };
  using agent = await ScriptedAgent.start([pipeline('billing', { state: 'stopped', problem })]);
  using terminal = await attach(agent);
  const screen = await terminal.shows('It began here.');
  expect(screen).toMatch(/\nNext +Run `tandem resync billing`\. *\n.*q detach/);
  expect(screen).toMatch(/^Tandem/);
});

test('escape sequences and hidden characters in data show as text', async () => {
  const problem = { ...purged, message: `Table ${ESC}[2J${ESC}]0;title\x07a\u202eb is gone.` };
  using agent = await ScriptedAgent.start([pipeline(`${ESC}[31mred`, { state: 'stopped', problem })]);
  using terminal = await attach(agent, { env: { NO_COLOR: '1' } });
  expect(await terminal.shows('> \\x1b[31mred')).toContain('Table \\x1b[2J\\x1b]0;title\\x07a\\u{202e}b is gone.');
  expect(terminal.screen(true)).not.toMatch(COLOUR);
});

test('it has colours unless NO_COLOR is set, and draws where CI is set', async () => {
  using agent = await ScriptedAgent.start(MIXED);
  using coloured = await attach(agent);
  using plain = await attach(agent, { env: { NO_COLOR: '1', CI: 'true' } });
  await Promise.all([coloured.shows(/billing[\s\S]*q detach/), plain.shows(/billing[\s\S]*q detach/)]);
  expect(coloured.screen(true)).toMatch(COLOUR);
  expect(plain.screen(true)).not.toMatch(COLOUR);
  expect(trimmed(plain.screen())).toBe(trimmed(coloured.screen()));
});

test('a frozen agent is shown as stale, with its last figures', async () => {
  using agent = await ScriptedAgent.start([pipeline('orders')]);
  using terminal = await attach(agent);
  await terminal.shows(' OK ');
  agent.frozen = true;
  expect(await terminal.shows(/STALE .* \d+ s old/)).toContain('1,204');
  agent.frozen = false;
  await terminal.shows(' OK ');
});

test('pasted text presses no keys', async () => {
  using agent = await ScriptedAgent.start([pipeline('a'), pipeline('b'), pipeline('c')]);
  using terminal = await attach(agent);
  await terminal.shows('> a');
  terminal.paste('jq?');
  terminal.press('j');
  await terminal.shows('> b');
  agent.report([pipeline('a'), pipeline('b'), pipeline('d')]);
  expect(await terminal.shows('  d ')).toContain('> b');
});

test.each([
  ['q', (terminal) => terminal.press('q')],
  ['Ctrl-C', (terminal) => terminal.press('C-c')],
  ['SIGTERM', async (terminal) => process.kill(await terminal.pid(), 'SIGTERM')],
])('%s puts the terminal back as it was', async (how, leave) => {
  using agent = await ScriptedAgent.start(MIXED);
  using terminal = await attach(agent);
  expect(await terminal.shows('billing')).not.toContain(EARLIER_OUTPUT);
  await leave(terminal);
  expect(await terminal.exitStatus()).toBe(how === 'SIGTERM' ? 143 : 0);
  expect(await terminal.restored()).toBe(true);
  expect(terminal.screen()).not.toContain('billing');
});

test('it ends when its terminal goes away', async () => {
  using agent = await ScriptedAgent.start(MIXED);
  using terminal = await attach(agent);
  await terminal.shows('billing');
  const pid = await terminal.pid();
  expect(isRunning(pid)).toBe(true);
  terminal.hangUp();
  await until('the console to end', () => !isRunning(pid));
});
