import { test } from 'vitest';
import { type Link, useServers } from '../support/pair.ts';
import { until } from '../support/until.ts';
import { untilCalm } from '../verify/advice.ts';
import { alerted, CHANGES, expectMended, TABLE } from './rig.ts';

const servers = useServers();

const settings = (stage: string, unit = 'ms') => ({ stage, old_tool: { stamp_column: 'seq', unit, max_lag: '1s' } });

/** The target is as the old tool has filled it, with stamps in ms. */
async function filled(): Promise<Link> {
  const link = await servers.link(TABLE);
  await link.target.query(`${TABLE}; ALTER TABLE t ADD seq BIGINT; UPDATE t SET seq = ${Date.now()}`);
  return link;
}

/** Repeats a write until the notice comes. */
async function noticed(link: Link, code: string, write: () => Promise<unknown>) {
  await until(`the notice ${code}`, async () => {
    await write();
    return (await link.agent.status()).notices.some((notice) => notice.code === code);
  });
  return alerted(link, code);
}

test('old_tool_writing ends with the printed step back', async () => {
  await using link = await filled();
  await link.start(settings('live'));
  const operator = await noticed(link, 'old_tool_writing', () => link.target.query('UPDATE t SET seq = seq + 1'));
  await operator.runs('stage');
  await link.source.query(CHANGES);
  await expectMended(link);
});

test('old_tool_stopped ends with the printed step forward, which brings what the old tool left out', async () => {
  await using link = await filled();
  await link.start(settings('verify'));
  await link.source.query(CHANGES);
  const operator = await noticed(link, 'old_tool_stopped', () => link.source.query('UPDATE t SET v = v + 1'));
  await operator.runs('stage');
  await untilCalm(link.agent);
  await until('the rows to be levelled', async () => (await link.agent.dlq()).length === 0);
  await expectMended(link);
});

test('old_tool_unit ends with the right unit', async () => {
  await using link = await filled();
  await link.start(settings('shadow', 'us'));
  const operator = await alerted(link, 'old_tool_unit');
  operator.reads('Correct the config');
  await operator.configures(settings('shadow'));
  await link.source.query(CHANGES);
  await expectMended(link);
});
