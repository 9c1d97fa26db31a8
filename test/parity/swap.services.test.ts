import { expect, test } from 'vitest';
import { COLUMNS, OUTBOX } from '../publish/outbox-rig.ts';
import { useSites } from '../publish/rig.ts';
import { tandemCommand } from '../support/agent.ts';
import { Terminal } from '../support/terminal.ts';
import { sendAll } from './orders.ts';

const sites = useSites();

test("the console shows how a relay differs from the old publisher, and moves the relay's ramp", async () => {
  await using site = await sites.site(OUTBOX, 3);
  const old = await sites.cluster.topic(3);
  const agent = await site.start(
    { outbox: COLUMNS, ramp: { path: 'path', warm_up: '1h' } },
    { parity: { orders: { old: sites.cluster.url(old), new: sites.cluster.url(site.topic), id: 'id' } } },
  );
  const orders = Array.from({ length: 20 }, (_, id) => ({ key: `k${id}`, value: `{"id":${id},"total":10}` }));
  await sendAll(sites.cluster, old, orders);
  const rows = orders.map(({ key, value }, id) => [key, id === 7 ? value.replace('10', '"10"') : value, 'new']);
  await site.db.query('INSERT INTO outbox (k, payload, path) VALUES ?', [rows]);

  using terminal = new Terminal([...(await tandemCommand()), '--socket', agent.client.socketPath, 'console']);
  terminal.press(/(\d) Messages/.exec(await terminal.shows('Messages'))[1]);
  await terminal.shows(/total +retyped +1 of 20 +10 → "10"/);
  expect(await agent.json('parity', 'orders')).toMatchObject({ different: 1, other_partition: 0 });
  terminal.press('G');
  await terminal.shows('Not ready');
  await terminal.answer('+', 'raise anyway', 'F', '1% new');
  await terminal.answer('+', 'from 1% to 5%?', 'y', '5% new');

  terminal.press('-');
  await terminal.shows('from 5% to 1%?');
  await agent.json('ramp', 'main', '0');
  terminal.press('y');
  await terminal.shows('set to 0% meanwhile');
  expect(await agent.json('ramp', 'main')).toEqual({ percent: 0 });
});
