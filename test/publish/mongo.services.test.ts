import { Long } from 'mongodb';
import { expect, test } from 'vitest';
import { sharedCluster } from '../support/kafka.ts';
import { ReplicaSet } from '../support/mongo.ts';
import { Site } from './rig.ts';

test('a MongoDB source publishes its documents and their changes, also through kill -9 and a drop', async () => {
  const [started, cluster] = await Promise.all([ReplicaSet.start(), sharedCluster()]);
  await using set = started;
  using _closing = { [Symbol.dispose]: () => cluster.close() };
  const db = set.database();
  await using site = new Site(cluster, { url: set.url(db.databaseName), close() {} }, await cluster.topic(1));
  const orders = db.collection('orders');
  await orders.insertMany([
    { _id: 1, n: Long.fromString('9007199254740993') },
    { _id: '1', n: 0 },
  ]);
  const agent = await site.start({ tables: { orders: { columns: { n: 'bigint' } }, '*': {} } });
  let count = 0;
  const news = async () => {
    await agent.wait();
    const fresh = (await site.events()).slice(count).filter(({ op }) => op);
    count = (await site.read()).length;
    return fresh.map(({ op, source, key, after }) => [op, source.table, key?._id, after?.doc].join(' ').trim());
  };
  expect(await news()).toEqual([
    'r orders 1 {"_id":{"$numberInt":"1"},"n":{"$numberLong":"9007199254740993"}}',
    'r orders "1" {"_id":"1","n":{"$numberInt":"0"}}',
  ]);
  expect(`${(await site.read())[0].value}`).toContain('"n":9007199254740993');

  await orders.updateOne({ _id: '1' }, { $inc: { n: 1 } });
  await orders.deleteOne({ _id: 1 });
  await db.collection('order.notes').insertOne({ _id: 'a' });
  expect(await news()).toEqual([
    'u orders "1" {"_id":"1","n":{"$numberInt":"1"}}',
    'd orders 1',
    expect.stringMatching(/^[cr] order.notes a {"_id":"a"}$/),
  ]);

  await agent.kill();
  await orders.updateOne({ _id: '1' }, { $inc: { n: 1 } });
  await orders.deleteOne({ _id: '1' });
  await orders.drop();
  await orders.insertOne({ _id: 'b' });
  await agent.launch();
  expect(await news()).toEqual(['d orders "1"', 't orders', 'c orders b {"_id":"b"}']);
  expect(await agent.json('sync', 'main', 'orders', '_id=b')).toMatchObject({ synced: true });
  expect(await news()).toEqual(['r orders b {"_id":"b"}']);
  await orders.insertOne({ _id: 'c' });
  await news();
  await orders.aggregate([{ $match: { _id: 'b' } }, { $out: 'orders' }]).toArray();
  expect((await news()).filter((line) => line.includes(' orders '))).toEqual(['r orders b {"_id":"b"}', 'd orders c']);
  expect(await agent.dlq()).toEqual([]);
});
