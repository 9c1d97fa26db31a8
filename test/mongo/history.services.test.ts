import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { elect, initiate, PATIENCE_MS, ReplicaSet } from '../support/mongo.ts';
import { Server } from '../support/server.ts';
import { until } from '../support/until.ts';
import { Copy, numbered } from './copy.ts';

let server: Server;
beforeAll(async () => {
  server = await Server.start([], 'mariadb');
});
afterAll(() => server?.stop());

describe.concurrent("a replica set's history", () => {
  test('the primary is lost under load: the target ends equal, and never holds a write that is rolled back', async () => {
    await using set = await ReplicaSet.start(3);
    const [primary, ...others] = set.members;
    await using copy = await Copy.between(set, server);
    const accounts = copy.db.collection('accounts');
    await accounts.insertMany([...numbered(50, (_id) => ({ _id, n: 0 })), { _id: 'calm', state: 'old' }]);
    await copy.db.collection('spared').insertMany(numbered(3));
    await copy.start({ schema: 'mirror', verify: { delay: '1s' }, tables: { '*': { target_triggers: 'run' } } });
    await copy.target.query(`CREATE TABLE seen (doc TEXT);
      CREATE TRIGGER added AFTER INSERT ON accounts FOR EACH ROW INSERT INTO seen VALUES (NEW.doc);
      CREATE TRIGGER changed AFTER UPDATE ON accounts FOR EACH ROW INSERT INTO seen VALUES (NEW.doc)`);
    const timesSeen = (word: string) =>
      copy.target.value('SELECT COUNT(*) FROM seen WHERE doc LIKE ?', [`%"${word}"%`]);
    let [writes, isLoaded] = [0, true];
    await using _load = {
      done: Promise.all(
        [0, 1].map(async () => {
          while (isLoaded) {
            const _id = 1 + (writes % 60);
            const write =
              writes % 7 === 0
                ? accounts.deleteOne({ _id })
                : accounts.updateOne({ _id }, { $inc: { n: 1 } }, { upsert: true });
            await write.then(
              () => writes++,
              () => {},
            );
          }
        }),
      ),
      async [Symbol.asyncDispose]() {
        isLoaded = false;
      },
    };
    const moreWrites = (count: number, goal = writes + count) => until('writes', () => writes >= goal, PATIENCE_MS);
    await moreWrites(50);

    // The next primary's majority view stays older than what the stream delivers.
    for (const member of others) await member.failPoint('disableSnapshotting', true);
    await accounts.updateOne({ _id: 'calm' }, { $set: { state: 'new' } });
    await until('the change', async () => (await copy.doc('accounts', 'calm')).state === 'new', PATIENCE_MS);
    for (const member of others) await member.failPoint('stopReplProducer', true);
    const alone = primary.client.db(copy.db.databaseName).collection('accounts');
    await alone.insertOne({ _id: 'lost', state: 'doomed' }, { writeConcern: { w: 1 } });
    await alone.updateMany({}, { $set: { state: 'doomed' } }, { writeConcern: { w: 1 } });
    const spared = primary.client.db(copy.db.databaseName).collection('spared');
    await spared.drop({ writeConcern: { w: 1 } });
    // Tandem relies on this.
    expect(await spared.find({}, { readConcern: 'majority' }).toArray()).toHaveLength(3);
    const sync = (id: string) => copy.agent.cli('sync', 'main', 'accounts', `_id=${id}`, '--timeout', '1s');
    expect(await sync('lost')).toMatchObject({ code: 1 });
    await primary.kill();
    for (const member of others) await member.failPoint('stopReplProducer', false);
    const successor = await until(
      'a successor',
      () => Promise.any(others.map((one) => one.admin({ replSetStepUp: 1 }).then(() => one))),
      PATIENCE_MS,
    );
    await successor.untilPrimary();
    const stale = successor.client.db(copy.db.databaseName).collection('accounts');
    expect(await stale.findOne({ _id: 'calm' }, { readConcern: 'majority' })).toMatchObject({ state: 'old' });
    await sync('calm');
    for (const member of others) await member.failPoint('disableSnapshotting', false);
    await moreWrites(50);

    // And once more, by a step down.
    await elect(others.find((member) => member !== successor));
    await moreWrites(50);
    isLoaded = false;
    await _load.done;
    await copy.expectEqual('accounts', 'spared');
    expect(await accounts.countDocuments({ state: 'doomed' })).toBe(0);
    expect([await timesSeen('doomed'), await timesSeen('old')]).toEqual([0, 0]);
    await copy.until('the breaker to close', ({ breakers }) => breakers.every(({ state }) => state === 'closed'));
    expect(await copy.verify()).toMatchObject({ equal: true });
    expect((await copy.agent.status()).checks.mismatched).toBe(0);
  });

  test('a quiet collection outlasts the oplog, and lost history stops the pipeline until a resync', async () => {
    const args = ['--oplogSize=1', '--syncdelay=1'];
    await using set = await ReplicaSet.start(1, args);
    await using copy = await Copy.between(set, server);
    const quiet = () => copy.db.collection('quiet');
    const noise = set.database().collection('noise');
    const edge = async (order: 1 | -1) =>
      (
        await set.client
          .db('local')
          .collection('oplog.rs')
          .findOne({}, { sort: { $natural: order } })
      ).ts.toBigInt();
    const rollOver = async (pace = async () => {}) => {
      const last = await edge(-1);
      const hasRolled = async () => {
        await noise.insertOne({ pad: 'x'.repeat(100_000) });
        await pace();
        return (await edge(1)) > last;
      };
      await until('the oplog to roll over', hasRolled, PATIENCE_MS);
    };
    await quiet().insertMany(numbered(3));
    await copy.start();
    await rollOver(() => copy.agent.wait(PATIENCE_MS));
    await copy.whileStopped(() => quiet().insertOne({ _id: 4 }));
    await copy.expectEqual('quiet');
    await copy.until('the time that is left', ({ log_left_ms }) => log_left_ms !== null);

    await copy.whileStopped(async () => {
      await quiet().deleteOne({ _id: 1 });
      await quiet().insertOne({ _id: 5 });
      await rollOver();
    });
    expect(await copy.stopped()).toMatchObject({
      code: 'log_purged',
      next: expect.stringContaining('tandem resync main'),
    });
    expect(await copy.keys('quiet')).toEqual(['1', '2', '3', '4']);
    expect(await copy.agent.cli('resync', 'main', '--yes')).toMatchObject({ code: 0 });
    await copy.expectEqual('quiet');

    // The server itself would go on from any place on a new set.
    await copy.whileStopped(async () => {
      const [member] = set.members;
      await member.kill();
      rmSync(join(member.folder, 'data'), { recursive: true });
      await member.launch(['--replSet=rs0']);
      await initiate([member]);
      await quiet().insertOne({ _id: 6 });
    });
    expect(await copy.stopped()).toMatchObject({ code: 'log_purged' });
  });
});
