import { expect, test } from 'vitest';
import { spanOf, widthOf } from '../../ui/draw/text.ts';
import { titleRow } from '../../ui/parts/header.ts';
import { tandemCommand } from '../support/agent.ts';
import { Terminal } from '../support/terminal.ts';
import { pipeline, ScriptedAgent } from './scripted-agent.ts';

// Agents with other parts than pipelines that copy databases.

const attach = async (agent: ScriptedAgent) => new Terminal([...(await tandemCommand()), '--socket', agent.socket]);

const full = { pipeline: 'hq-feed', code: 'full', message: 'Its disk is full.', next: 'Free some space.' };
const lost = { pipeline: 'order-events', code: 'lost', message: '3 are missing.', next: 'Run `tandem parity`.' };
const publishing = { mode: 'changes', role: 'leader', topic: 'cdc.shop', messages_total: 1500, parked: 0, ramp: null };

test('eight tabs fit, with every name at 80 columns and every digit at 64', () => {
  const titles = ['Overview', 'Pipeline', 'DLQ', 'Cutover', 'Events', 'Kafka', 'Messages', 'Shipping'];
  const status = { version: '1.2.3', config: '/etc/tandem.yaml', uptime_ms: 1000 };
  for (let width = 64; width <= 200; width++) {
    for (const [shown, title] of titles.entries()) {
      const row = titleRow(status, titles, shown, shown % 2 === 0, width);
      const text = row.map((piece) => spanOf(piece).text).join('');
      expect(widthOf(row)).toBeLessThanOrEqual(width);
      expect(text).toContain(`[${shown + 1} ${title}]`);
      expect(text).toMatch(new RegExp(titles.map((one, at) => `${at + 1}${width < 80 ? '' : ` ${one}`}`).join('.*')));
    }
  }
});

test.concurrent('the alerts of feeds and parity checks show with their next step, with or without pipelines', async () => {
  const services = { shipping: { feeds: [] }, parity: { checks: [] } };
  using agent = await ScriptedAgent.start([], { ...services, alerts: [full, lost] });
  agent.answers['/v1/events/latest'] = [{ id: 1, time_ms: 0, pipeline: 'hq-feed', user: null, message: 'It began.' }];
  using terminal = await attach(agent);
  const first = await terminal.shows(/Problem +Its disk is full\. *\nNext +Free some space\.[\s\S]*It began/);
  await terminal.shows(/\[1 Overview\] 2 Events +3 Messages +4 Shipping.*\n.*needed for hq-feed, order-events/);
  expect(first).toMatch(/3 +shows the parity checks *\n 4 +shows the feeds/);
  await terminal.answer('!', /> ! order-events[\s\S]*Next +Run `tandem parity`/, '2', /! +shows why[\s\S]*> .*hq-feed/);
  await terminal.answer('!', '> ! hq-feed', 'Enter', /│ Next +Free some space/);
  terminal.press('Escape');

  // No key may reach the pipeline while a feed is selected.
  agent.report([pipeline('orders')], { ...services, alerts: [full] });
  await terminal.shows(/ {2}orders +streaming.*\n {2}FEED OR CHECK.*\n> ! hq-feed[\s\S]*Enter open/);
  terminal.type('pyRyk');
  await terminal.shows(/> orders[\s\S]*p pause/);
  expect(agent.posts).toEqual([]);

  agent.report([], { shipping: services.shipping });
  await terminal.shows(/ OK +Nobody is needed\. Shipping runs\.[\s\S]*no pipelines[\s\S]* 3 +shows the feeds/);
});

test.concurrent('a pipeline that publishes says what it lacks, and offers none of it', async () => {
  using agent = await ScriptedAgent.start([pipeline('events', { publishing, breakers: [] })]);
  using terminal = await attach(agent);
  const overview = await terminal.shows(/cdc\.shop: this agent publishes, 1,500 messages[\s\S]*q detach/);
  expect(overview).toMatch(/> events .* 0 +- +- +on[\s\S]*Checks +none: a topic has no checks/);
  expect(overview).not.toMatch(/matched|Swept|w sweep|s shadow|a repair/);
  for (const [key, what] of Object.entries({ w: 'sweep', a: 'repair', s: 'stages' })) {
    terminal.press(key);
    await terminal.shows(`Not now: events publishes to a topic, so it has no ${what}.`);
  }
  terminal.press('R');
  expect(await terminal.shows('published again to cdc.shop')).not.toContain('DELETED');
  expect(await terminal.answer('n', 'p pause', '2', /TABLE +STATE +PROBLEM/)).not.toContain('WAVE');
  await terminal.answer('4', 'cannot be read back by key', '+', 'so it has no stages');
  expect(agent.posts).toEqual([]);
});

test.concurrent('the headline does not urge a resync of what may be the wrong server', async () => {
  const next = 'Point the target at the right server, or copy everything again with `tandem resync shop`.';
  using agent = await ScriptedAgent.start([
    pipeline('shop', { state: 'stopped', problem: { ...full, pipeline: 'shop', next } }),
  ]);
  using terminal = await attach(agent);
  expect(await terminal.shows('Point the target')).toMatch(/ATTENTION.*Enter +shows more/);
});
