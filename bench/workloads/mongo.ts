import { deepStrictEqual } from 'node:assert/strict';
import { formatCount } from '../../src/model/text.ts';
import { chunks } from '../../src/runtime/waiting.ts';
import { documentDifferences, ReplicaSet } from '../../test/support/mongo.ts';
import { Tandem } from '../contenders/tandem.ts';
import { Target } from '../target.ts';
import { timed } from '../timed.ts';
import type { Workload } from '../workload.ts';

const order = (no: number) => ({
  no,
  state: 'new',
  placed: new Date(1_800_000_000_000 + no),
  address: { city: `City ${no % 500}`, street: `${no} High Street` },
  items: [1, 2, 3].map((at) => ({ sku: `SKU-${(no * at) % 9973}`, count: at, price: at + 0.25 })),
});

/** The peer only reads the same changes with their documents, and writes nothing. */
export const mongoStream =
  (fullCount: number): Workload =>
  async ({ quick, binary }) => {
    await using stack = new AsyncDisposableStack();
    const set = stack.use(await ReplicaSet.start());
    const target = stack.use(await Target.start('shop'));
    const source = set.client.db('shop');
    const orders = await source.createCollection('orders');
    const tandem = new Tandem(binary, { source: set.url('shop'), target: target.url });
    await tandem.catchUp('SIGTERM');
    tandem.save();
    await target.save();

    const count = quick ? fullCount / 20 : fullCount;
    const { operationTime } = await source.command({ ping: 1 });
    const numbers = Array.from({ length: count }, (_, at) => at);
    for (const some of chunks(numbers, 1000)) await orders.insertMany(some.map(order));
    await orders.updateMany({}, { $set: { state: 'paid' } });
    const changes = 2 * count + (await orders.deleteMany({ no: { $mod: [10, 0] } })).deletedCount;

    const byTandem = async () => {
      const db = await target.restore();
      tandem.restore();
      const trial = await tandem.catchUp('SIGKILL');
      deepStrictEqual(await documentDifferences(source, [db], 'orders'), []);
      return trial;
    };
    const onlyRead = async () => {
      let read = 0;
      for await (const _ of orders.watch([], { startAtOperationTime: operationTime, fullDocument: 'updateLookup' }))
        if (++read === changes) return;
    };
    const servers = stack.move();
    return {
      description: `Follow MongoDB: insert ${formatCount(count)} documents, update them all, and delete a tenth`,
      amount: changes,
      unit: 'changes',
      tandem: { name: 'Tandem', run: byTandem },
      peers: [{ name: "The driver's change stream, only reading", run: () => timed(onlyRead) }],
      [Symbol.asyncDispose]: () => servers.disposeAsync(),
    };
  };
