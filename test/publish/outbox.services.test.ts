import { randomBytes } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { uniqueName } from '../support/kafka.ts';
import { numbers } from '../support/pair.ts';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { Traffic } from '../support/traffic.ts';
import { COLUMNS, histories, historiesIn, OUTBOX, texts } from './outbox-rig.ts';
import { killInCopy, seen, useSites } from './rig.ts';

const sites = useSites();
const INSERT = 'INSERT INTO outbox (k, payload) VALUES';

describe.concurrent('an outbox relay', () => {
  test('publishes inserts in commit order, with the configured columns, and nothing else', async () => {
    await using site = await sites.site(`${OUTBOX}; ${INSERT} ('a', 'from before')`, 1);
    const agent = await site.start({ outbox: { ...COLUMNS, topic: 'topic', headers: 'headers' } });
    expect(agent.output).toContain('outbox_rows_skipped');
    const own = uniqueName();
    using slow = await site.db.session();
    await slow.query(`BEGIN; ${INSERT} ('a', 'begun first')`);
    await site.db.query(`${INSERT} ('주문', '{"n": 9007199254740993}'); BEGIN; ${INSERT} ('a', 'undone'); ROLLBACK`);
    await slow.query('COMMIT');
    await site.db.query(
      `UPDATE outbox SET sent = 1; BEGIN; ${INSERT} (NULL, NULL); DELETE FROM outbox; COMMIT; TRUNCATE outbox;
       ALTER TABLE outbox ADD note INT DEFAULT 8; SET binlog_row_image = MINIMAL;
       INSERT INTO outbox (id, topic, k, headers, payload) VALUES (18446744073709551615, ?, 'b', ?, 'elsewhere')`,
      [own, '{"type": "Paid", "n": 9007199254740993, "none": null, "id": "not its own"}'],
    );
    await agent.wait();

    const messages = await site.read();
    expect(texts(messages)).toEqual(['주문={"n": 9007199254740993}', 'a=begun first', 'null=null']);
    expect(messages.map(({ headers }) => headers)).toEqual([{ id: '3' }, { id: '2' }, { id: '5' }]);
    const [other] = await site.read(own);
    expect(other.headers).toEqual({ id: '18446744073709551615', type: 'Paid', n: '9007199254740993', none: null });
    for (const words of [
      ['resync', 'main'],
      ['sync', 'main', 'outbox', 'id=1'],
    ])
      expect((await agent.json(...words)).error.code).toBe('not_for_outbox');
  });

  test('spells UUID and INET columns as the application sees them, and leaves other bytes alone', async () => {
    const columns = 'id UUID PRIMARY KEY, k UUID, payload BINARY(16), v4 INET4, v6 INET6';
    await using site = await sites.site(`CREATE TABLE outbox (${columns})`, 1);
    const agent = await site.start({ outbox: { ...COLUMNS, headers: { v4: 'v4', v6: 'v6' } } });
    await site.db.query(`INSERT INTO outbox VALUES (UUID(), UUID(), 'sixteen bytes...', '10.0.0.0', '2001:db8:0:0:1::'),
      (UUID(), '0190a1b2-c3d4-7e5f-8a00-000000000000', 'of plain letters', '0.0.0.0', '::ffff:1.2.3.4')`);
    await agent.wait();
    const rows = await site.db.rows('SELECT id, k, CAST(payload AS CHAR), v4, v6 FROM outbox ORDER BY v4 DESC');
    const messages = await site.read();
    expect(messages.map(({ key, value, headers: { id, v4, v6 } }) => [id, `${key}`, `${value}`, v4, v6])).toEqual(rows);
  });

  test('publishes each row once and in order, through kill -9 in its first copy, a takeover and a new column', async () => {
    const rows = `INSERT INTO outbox (k, payload) SELECT n % 20, CONCAT(n, REPEAT('.', 1500)) FROM ${numbers(4000)}`;
    await using server = await Server.start([], 'mariadb');
    await using site = await sites.site(`${OUTBOX}; ${rows}`, 3, {}, server);
    const settings = { outbox: COLUMNS, snapshot: { mode: 'initial' }, publish: { takeover_after: '2s' } };
    const statement = (random) =>
      `${INSERT} (${random(20)}, UUID()); UPDATE outbox SET sent = 1 - sent WHERE id = ${1 + random(4000)}; DO SLEEP(0.002)`;
    await using traffic = new Traffic(site.db, statement);
    using proxy = await FaultProxy.start(server.port);
    const first = await site.prepare({ ...settings, source: proxy.url(site.db) });
    await killInCopy(first, proxy, server);
    await traffic.advance(100);
    await first.launch();
    await first.wait();
    const second = await site.start(settings);
    await site.db.query('ALTER TABLE outbox ADD note INT DEFAULT 8');
    await first.kill();
    await seen(second, 'the takeover', ({ publishing }) => publishing.role === 'leader');
    await traffic.advance(50);
    await traffic.stop();
    await second.wait();

    const short = (lines: string[]) => lines.map((line) => line.replace(/\.+/g, ''));
    expect(short(histories(await site.read()))).toEqual(short(await historiesIn(site.db)));
  });

  test('builds payloads with a query, from the state at publication', async () => {
    const orders =
      "CREATE TABLE orders (no VARCHAR(40) PRIMARY KEY, state TEXT); INSERT INTO orders VALUES ('o''1', 'new')";
    await using site = await sites.site(`${OUTBOX}; ${orders}`, 1);
    const query = "SELECT JSON_OBJECT('no', no, 'state', state, 'at', ':k $.x') FROM orders WHERE no = :k";
    const outbox = { table: 'outbox', key: 'k', query };
    const agent = await site.prepare({ outbox: { ...outbox, query: query.replace('orders', 'nowhere') } });
    expect((await agent.json('check')).pipelines[0].findings).toMatchObject([{ code: 'outbox_query_failed' }]);
    agent.rewrite(site.config({ outbox }));
    await agent.launch();
    await agent.wait();
    await agent.client.pause('main');
    await site.db.query("INSERT INTO outbox (k) VALUES ('o''1'), ('o2'), ('o2'); UPDATE orders SET state = '결제'");
    await agent.client.resume('main');
    await agent.wait();
    expect(texts(await site.read())).toEqual([`o'1={"no": "o'1", "state": "결제", "at": ":k $.x"}`]);
    expect(await agent.dlq()).toMatchObject([{ key: { id: '2' }, error: expect.stringContaining('finds no row') }]);

    await site.db.query("INSERT INTO orders VALUES ('o2', 'late')");
    await seen(agent, 'its own retry', ({ publishing }) => publishing.messages_total === 3 && publishing.parked === 0);
    expect((await site.read()).map(({ headers }) => headers.id)).toEqual(['1', '2', '3']);
  });

  test('parks a message that cannot go, and holds back only its key', async () => {
    await using site = await sites.site(OUTBOX, 1, { 'max.message.bytes': '10000' });
    const agent = await site.start({ outbox: { ...COLUMNS, topic: 'topic' } });
    const large = randomBytes(4_500_000).toString('base64');
    await site.db.query(
      `INSERT INTO outbox (topic, k, payload) VALUES (NULL, 'a', ?), (NULL, 'a', 'a2'), ('no topic', 'b', 'b1'),
       (NULL, 'c', ?), (NULL, 'c', 'c2'), (NULL, 'd', 'd1')`,
      [large, large.slice(0, 100_000)],
    );
    await agent.wait();
    await agent.kill();
    await agent.launch();
    await agent.wait();
    expect(texts(await site.read())).toEqual(['d=d1']);
    expect((await agent.json('status')).alerts.map(({ code }) => code)).toContain('message_parked');
    const [a, b, c] = (await agent.dlq()).map(({ id }) => `${id}`);

    await site.db.query("UPDATE outbox SET topic = NULL WHERE k = 'b'");
    expect((await agent.cli('dlq', 'replay', b)).code).toBe(0);
    expect((await agent.cli('dlq', 'discard', c)).code).toBe(0);
    await site.setLimit(10_000_000);
    expect((await agent.cli('dlq', 'replay', a)).code).toBe(0);
    await seen(agent, 'the rest', ({ notices, publishing }) => notices.length === 0 && publishing.messages_total === 4);
    expect(histories(await site.read())).toEqual([`a: ${large} a2`, 'b: b1', 'c: c2', 'd: d1']);
    expect(await agent.dlq()).toEqual([]);
  });
});
