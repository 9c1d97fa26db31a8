import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { dlqRecord } from '../../agent/control/api/dlq.ts';
import type { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import type { Database } from '../support/database.ts';
import { flavor } from '../support/server.ts';
import { Fixture, statusWhen } from './fixture.ts';

let fixture: Fixture;
beforeAll(async () => {
  fixture = await Fixture.start(flavor, flavor);
});
afterAll(() => fixture?.stop());

/** A released agent's folder, its source, and its target as the release left it. */
async function open(name: string, { dump = name, hasState = true } = {}) {
  const [source, target] = [await fixture.source.session(name), await fixture.restoreTarget(name, dump)];
  const agent = await fixture.agent(name, { hasState });
  return { source, target, agent, [Symbol.asyncDispose]: () => agent[Symbol.asyncDispose]() };
}

async function expectEqual(agent: Agent, source: Database, target: Database) {
  await agent.wait();
  expect(await agent.dlq()).toEqual([]);
  expect(await differences(source, target), agent.output).toEqual([]);
}

/** The ids of the rows that the release wrote, and that nothing has written since. */
const untouched = async (target: Database, table: string) =>
  (await target.rows("SELECT id FROM ?? WHERE applied_at < '2025-01-01' ORDER BY id", [table])).flat();

describe('a state that operators have worked on', () => {
  const released = () =>
    fixture
      .text('answers/entries.jsonl')
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
  const entryOf = (row: number) => `${released().find(({ key }) => key.id === `${row}`).id}`;

  test('keeps its stages, toggles, events and DLQ entries', async () => {
    await using run = await open('operated');
    const { agent } = run;
    await agent.launch();
    const status = await statusWhen(
      agent,
      'the tables',
      ({ state, tables }) => state === 'paused' && tables.length > 0,
    );
    expect(Object.fromEntries(status.tables.map(({ name, stage }) => [name, stage]))).toEqual({
      accounts: 'live',
      notes: 'shadow',
      ledger: 'verify',
      audit: 'off',
    });
    expect(status.repair).toMatchObject({ on: false, in_file: true });
    expect(status.force_sync).toMatchObject({ on: false, in_file: true, calls: 1 });
    const events = fixture.json('answers/events.json');
    expect((await agent.client.events(0)).slice(0, events.length)).toMatchObject(events);
    expect(released()).toHaveLength(8);
    for (const entry of released()) {
      const record = await dlqRecord(agent.client, entry.id);
      expect({ ...record, history: record.history.slice(0, entry.history.length) }).toMatchObject(entry);
    }
  });

  test('puts back the rows that its repairs overwrote and removed, byte for byte', async () => {
    await using run = await open('operated');
    const { agent, target } = run;
    await agent.launch();
    await statusWhen(agent, 'the tables', ({ state, tables }) => state === 'paused' && tables.length > 0);
    expect(await agent.cli('dlq', 'restore', entryOf(4), entryOf(901))).toMatchObject({ code: 0 });
    const cells = 'HEX(name), HEX(city), balance, rate, HEX(photo), seen, kind, HEX(remark)';
    expect(await target.rows(`SELECT ${cells} FROM accounts WHERE id IN (4, 901) ORDER BY id`)).toEqual([
      [
        'ED959CF09F988020',
        '4D616C6DF6',
        '-12345678901234567890.0123456789',
        0.1 + 0.2,
        '00FF275C800A',
        '1999-12-31 23:59:59.999999',
        'shut',
        'FE00',
      ],
      ['72656D6F766564', null, null, null, null, null, null, '00'],
    ]);
  });

  test('streams on from its checkpoint, heeds its mark, and ends equal once its entries are replayed', async () => {
    await using run = await open('operated');
    const { agent, source, target } = run;
    await agent.launch();
    await source.query("INSERT INTO accounts (id, name) VALUES (30, 'today')");
    await agent.client.resume('main');
    await agent.wait();
    expect(Object.fromEntries(await target.rows('SELECT id, name FROM accounts'))).toEqual({
      ...{ 1: 'wrong', 3: 'wrong', 5: 'wrong', 900: 'history' },
      // The log's last image of this row says 'older'.
      6: 'newer',
      ...{ 4: 'n4', 7: 'n7', 9: 'n9', 10: 'n10', 11: 'n11', 12: 'n12', 30: 'today' },
    });
    expect(await target.value('SELECT COUNT(*) FROM audit')).toBe(2);

    await target.query('ALTER TABLE accounts MODIFY name VARCHAR(40) CHARSET utf8mb4');
    await agent.wait();
    await agent.cli('dlq', 'replay', ...[1, 2, 3, 5, 20, 900].map(entryOf), '--yes');
    // A sweep may have opened another entry for the restored row.
    await agent.cli('dlq', 'replay', '--reason', 'different', '--yes');
    expect(await agent.cli('stage', 'main', 'live', '--table', 'audit', '--force')).toMatchObject({ code: 0 });
    await expectEqual(agent, source, target);
  });
});

test('a first copy that was killed goes on from its saved key, and the stream from where the copy began', async () => {
  await using run = await open('copying');
  const { agent, source, target } = run;
  await agent.launch();
  await expectEqual(agent, source, target);
  const saved = fixture.json('answers/copied-rows.json');
  // The source has changed its first two rows since.
  const rest = Array.from({ length: saved - 2 }, (_, at) => at + 3);
  expect((await untouched(target, 'large')).filter((id) => id <= saved)).toEqual(rest);
  expect(await untouched(target, 'small')).toEqual([1, 2]);
});

test('merged sources and shards each go on from their own checkpoint', async () => {
  const shards = [await fixture.restoreTarget('shard0'), await fixture.restoreTarget('shard1')];
  await using agent = await fixture.agent('sharded');
  await agent.launch();
  await fixture.source.admin.query('INSERT INTO east.orders VALUES (50, 1); DELETE FROM west.orders WHERE id = 110');
  await agent.wait();
  for (const [index, shard] of shards.entries()) {
    const share = `SELECT * FROM (SELECT * FROM east.orders UNION ALL SELECT * FROM west.orders) orders
      WHERE seller_id % 2 = ${index} ORDER BY id`;
    expect(await shard.rows('SELECT * FROM orders ORDER BY id')).toEqual(await fixture.source.admin.rows(share));
  }
  // Each shard writes the eight changes, at most, and the tables have twenty rows.
  expect((await agent.status()).changes_total).toBeLessThanOrEqual(16);
});

describe('a released lease', () => {
  const rowsOf = (target: Database) => target.rows('SELECT * FROM customers');

  test('shows that the target was restored from a backup, and a resync mends that', async () => {
    await using run = await open('mirror', { dump: 'mirror-backup' });
    const { agent, source, target } = run;
    const before = await rowsOf(target);
    await agent.launch();
    const { problem } = await statusWhen(agent, 'a stop', ({ state }) => state === 'stopped');
    expect(problem).toMatchObject({ code: 'target_went_back' });
    expect(await rowsOf(target)).toEqual(before);
    expect(await agent.cli('resync', 'main', '--yes')).toMatchObject({ code: 0 });
    await expectEqual(agent, source, target);
  });

  test('shows that the state folder is lost, and a resync mends that', async () => {
    await using run = await open('mirror', { hasState: false });
    const { agent, source, target } = run;
    const before = await rowsOf(target);
    await agent.launch();
    const { problem } = await statusWhen(agent, 'a stop', ({ state }) => state === 'stopped');
    expect(problem).toMatchObject({ code: 'state_missing' });
    expect(await rowsOf(target)).toEqual(before);
    expect(await agent.cli('resync', 'main', '--yes')).toMatchObject({ code: 0 });
    await expectEqual(agent, source, target);
  });

  test('keeps another agent out while a released agent renews it', async () => {
    await using run = await open('mirror', { hasState: false });
    const { agent, target } = run;
    // This is all that a renewal changes.
    await target.query('UPDATE _tandem_lease SET expires_at = UTC_TIMESTAMP(6) + INTERVAL 1 HOUR');
    const lease = () => target.rows("SELECT holder, epoch, receipt FROM _tandem_lease WHERE pipeline = 'main'");
    const before = [await rowsOf(target), await lease()];
    await agent.launch();
    const { problem } = await statusWhen(agent, 'a refusal', (status) => status.problem);
    expect(problem).toMatchObject({ code: 'lease_held', message: expect.stringContaining('on example') });
    expect([await rowsOf(target), await lease()]).toEqual(before);
  });
});

test('a killed mirror follows the cascade that it had queued, and copies nothing again', async () => {
  await using run = await open('mirror');
  const { agent, source, target } = run;
  await agent.launch();
  await source.query('INSERT INTO prices VALUES (6, 600)');
  await expectEqual(agent, source, target);
  expect(await target.rows("SHOW INDEX FROM customers WHERE Key_name = 'by_name'")).toHaveLength(1);
  expect(await untouched(target, 'prices')).toEqual([1, 2, 3, 4, 5]);
  expect(await untouched(target, 'orders')).toEqual([3, 4, 5, 6, 7, 8]);
});

// These come last, since they leave their statements in the source's log.
describe('a released state does not say who filled a table', () => {
  test('so with a stage in the config, rows that only the target has outlive a prune', async () => {
    await using run = await open('adopted');
    const { agent, source, target } = run;
    await agent.launch();
    await source.query(`DELETE FROM payments WHERE id = 101; RENAME TABLE payments TO away;
      SET sql_log_bin = 0; UPDATE away SET cents = 999 WHERE id = 102; SET sql_log_bin = 1; RENAME TABLE away TO payments`);
    await agent.wait();
    // Only a backfill can have brought the new amount.
    expect(await target.rows('SELECT * FROM payments WHERE id > 100')).toEqual(
      await source.rows('SELECT * FROM payments'),
    );
    expect(await target.value('SELECT COUNT(*) FROM payments WHERE id <= 100')).toBe(100);
  });

  test('and with none, a prune removes the rows that the source lacks', async () => {
    await using run = await open('copying');
    const { agent, source, target } = run;
    await agent.launch();
    await agent.wait();
    await source.query(`RENAME TABLE small TO away;
      SET sql_log_bin = 0; DELETE FROM away WHERE id = 1; SET sql_log_bin = 1; RENAME TABLE away TO small`);
    await expectEqual(agent, source, target);
  });
});
