import { BSON } from 'mongodb';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { tandemCommand } from '../support/agent.ts';
import { documentDifferences, PATIENCE_MS, ReplicaSet } from '../support/mongo.ts';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { Terminal } from '../support/terminal.ts';
import { until } from '../support/until.ts';
import { Copy, numbered } from './copy.ts';
import { DIGESTED_IDS, IDS } from './ids.ts';

let set: ReplicaSet;
let server: Server;
beforeAll(async () => {
  [set, server] = await Promise.all([ReplicaSet.start(), Server.start(['--max-connections=500'], 'mysql')]);
});
afterAll(() => Promise.all([set?.[Symbol.asyncDispose](), server?.stop()]));

const KEY = '_id VARCHAR(768) COLLATE utf8mb4_0900_bin PRIMARY KEY';

describe.concurrent('operating a copy of a replica set on MySQL', () => {
  test('the delayed check finds a spoilt row, repair mends it, and ids of every type match', async () => {
    await using copy = await Copy.between(set, server);
    const documents = [...IDS.map(([id]) => id), ...DIGESTED_IDS].map((_id) => ({ _id, n: 0 }));
    await copy.db.command({ insert: 'things', documents });
    await copy.start({
      verify: { delay: '1s' },
      repair: { auto: true, after: '1s', recheck_after: '1s' },
      tables: { '*': { target_triggers: 'run' } },
    });
    await copy.expectEqual('things');
    await copy.target.query(`CREATE TABLE spoiling (n INT); INSERT INTO spoiling VALUES (1);
      CREATE TRIGGER spoil BEFORE UPDATE ON things FOR EACH ROW
        IF NEW._id = '"1"' AND EXISTS (SELECT 1 FROM spoiling) THEN SET NEW.doc = '{}'; END IF`);
    await copy.db.collection('things').updateMany({}, { $inc: { n: 1 } });
    const [entry] = await until('an entry', async () => {
      const entries = await copy.agent.dlq();
      return entries.length > 0 && entries;
    });
    expect(entry).toMatchObject({ key: { _id: '"1"' }, reason: 'different' });
    await copy.target.query('DELETE FROM spoiling');
    await until('the repair', async () => (await copy.agent.dlq()).length === 0, PATIENCE_MS);
    await copy.expectEqual('things');
    const { checks } = await copy.until('every check', ({ checks }) => checks.matched >= documents.length - 1);
    expect(checks).toMatchObject({ matched: documents.length - 1, mismatched: 1 });
    expect(await copy.verify()).toMatchObject({ equal: true, rows: documents.length });
  });

  test("it takes over an old tool's typed table by stages", async () => {
    await using copy = await Copy.between(set, server);
    const { target } = copy;
    const orders = copy.db.collection('orders');
    const rows = () => target.rows('SELECT id, total FROM orders ORDER BY id');
    await orders.insertMany(numbered(4, (_id) => ({ _id, total: _id })));
    await target.query(`CREATE TABLE orders (id VARCHAR(24) PRIMARY KEY, total INT, sync_ms BIGINT);
      INSERT INTO orders (id, total) VALUES (1, 1), (2, 2), (3, 0), (4, 4), (9, 9)`);
    const before = await rows();
    const settings = {
      tables: { orders: { columns: { total: 'int' }, ignore_columns: ['doc'], rename_columns: { _id: 'id' } } },
      old_tool: { stamp_column: 'sync_ms', unit: 'ms', max_lag: '200ms' },
    };
    await copy.launch({ ...settings, stage: 'verify' });
    const { agent } = copy;
    await agent.wait(PATIENCE_MS);
    await orders.deleteOne({ _id: 4 });
    await orders.insertOne({ _id: 5, total: 5 });
    await agent.wait(PATIENCE_MS);
    expect(await copy.verify()).toMatchObject({ tables: [{ missing: 1, different: 1, extra: 2 }] });
    expect(await agent.cli('stage', 'main', 'shadow')).toMatchObject({ code: 1 });
    expect(await rows()).toEqual(before);

    expect(await agent.cli('shadow', 'main', 'on', '--force')).toMatchObject({ code: 0 });
    const sinceMs = Date.now();
    await orders.updateOne({ _id: 1 }, { $set: { total: 10 } });
    await agent.json('sync', 'main', 'orders', '_id=1');
    const stampMs = Number(await target.value(`SELECT sync_ms FROM orders WHERE id = '1'`));
    expect([stampMs >= sinceMs, stampMs <= Date.now()]).toEqual([true, true]);
    expect(await agent.cli('shadow', 'main', 'off', '--force', '--yes')).toMatchObject({ code: 0 });
    // The log never deleted row 9, so it may be history that the source has purged.
    await until('level rows', async () => String(await rows()) === '1,10,2,2,3,3,5,5,9,9', PATIENCE_MS);
    expect((await agent.status()).stage).toBe('live');
  });

  test('a column that is mapped later is filled, and so is one that gets another path', async () => {
    await using copy = await Copy.between(set, server);
    await copy.db.collection('orders').insertMany(numbered(2, (_id) => ({ _id, net: _id, gross: 10 * _id })));
    await copy.start();
    const map = async (path: string) => {
      copy.agent.rewrite(copy.config({ tables: { orders: { columns: { [path]: { type: 'int', name: 'total' } } } } }));
      expect(await copy.agent.cli('reload')).toMatchObject({ code: 0 });
      await copy.agent.wait(PATIENCE_MS);
    };
    const totals = async () => String(await copy.target.rows('SELECT total FROM orders ORDER BY _id'));
    await map('net');
    expect((await copy.agent.status()).tables[0].drift).toEqual([
      expect.stringContaining('total is only on the source'),
    ]);
    await copy.target.query('ALTER TABLE orders ADD total INT');
    await until('the new column', async () => (await totals()) === '1,2', PATIENCE_MS);
    await map('gross');
    expect(await totals()).toBe('10,20');
  });

  test('a table that would merge or respell documents parks them, and a name that MySQL refuses holds no other', async () => {
    await using copy = await Copy.between(set, server);
    const tooLong = 'n'.repeat(70);
    await copy.target.query(`CREATE TABLE folded (_id VARCHAR(768) COLLATE utf8mb4_general_ci PRIMARY KEY, doc LONGTEXT);
      CREATE TABLE sorted (${KEY}, doc JSON)`);
    await copy.db.collection('folded').insertMany([{ _id: 'a' }, { _id: 'A' }]);
    await copy.db.collection('sorted').insertOne({ _id: 1, b: true, a: true });
    await copy.start();
    for (const name of [tooLong, '주문 `x`']) await copy.db.collection(name).insertOne({ _id: 1 });
    await copy.agent.wait(PATIENCE_MS);
    expect((await copy.agent.dlq()).map(({ table, reason }) => `${table} ${reason}`).sort()).toEqual([
      'folded rejected',
      'sorted rejected',
    ]);
    const [[key, doc]] = await copy.target.rows('SELECT _id, doc FROM folded');
    expect(BSON.EJSON.parse(doc)).toEqual({ _id: key });
    expect(await copy.keys('주문 `x`')).toEqual(['1']);
    const held = (await copy.agent.status()).tables.filter(({ state }) => state === 'held');
    expect(held).toMatchObject([{ name: tooLong, problem: { code: 'table_not_created' } }]);
  });

  test('the console shows a parked document, and replays it', async () => {
    await using copy = await Copy.between(set, server);
    await copy.target.query(`CREATE TABLE notes (${KEY}, doc LONGTEXT, CONSTRAINT short CHECK (LENGTH(doc) < 30))`);
    await copy.db.collection('notes').insertOne({ _id: 'n1', body: '부재 시 경비실에' });
    await copy.start();
    using terminal = new Terminal([...(await tandemCommand()), '-c', copy.agent.configFile], {
      columns: 140,
      rows: 40,
    });
    await terminal.shows(new RegExp(`main +streaming[\\s\\S]*${set.members[0].host}/${copy.db.databaseName}`));
    await terminal.answer('3', /rejected +1 +main +notes[\s\S]*_id=n1/, 'Enter', /> +#1 /);
    terminal.press('Enter');
    await terminal.shows(/doc +\{"_id":"n1","body":"부재 시 경비실에"\}[\s\S]*History/);
    await copy.target.query('ALTER TABLE notes DROP CONSTRAINT short');
    await terminal.answer('r', 'Replay 1 entry?', 'y', 'Replay done');
    expect(await documentDifferences(copy.db, [copy.target], 'notes')).toEqual([]);
  });

  test('a connection that is cut inside a large transaction, or falls silent, loses nothing', async () => {
    await using copy = await Copy.between(set, server);
    using proxy = await FaultProxy.start(set.members[0].port);
    const ledger = await copy.db.createCollection('ledger');
    const source = `mongodb://127.0.0.1:${proxy.port}/${copy.db.databaseName}?directConnection=true`;
    await copy.start({ source, verify: { enabled: false } });
    const cut = proxy.after(5_500_000, () => proxy.cut());
    const entries = numbered(3000, (_id) => ({ _id, pad: 'x'.repeat(2200) }));
    await set.client.withSession((session) => session.withTransaction(() => ledger.insertMany(entries, { session })));
    await cut;
    await copy.expectEqual('ledger');

    proxy.stall();
    await ledger.deleteOne({ _id: 1 });
    await copy.until('the lag to grow', ({ lag_ms }) => lag_ms > 2000);
    proxy.heal();
    await copy.expectEqual('ledger');
  });
});
