import { rmSync } from 'node:fs';
import kafkajs from 'kafkajs';
import { describe, expect, test } from 'vitest';
import { numbers } from '../support/pair.ts';
import { freePort } from '../support/server.ts';
import { brief, latest, seen, useSites } from './rig.ts';

const sites = useSites();
const T = 'CREATE TABLE t (id INT PRIMARY KEY, v INT)';

describe.concurrent('a pipeline that publishes', () => {
  test("gives Debezium's messages with the shortest config, and creates the topic", async () => {
    await using site = await sites.site(`${T}; INSERT INTO t VALUES (1, 10)`, null);
    using other = await sites.server.database();
    const agent = await site.prepare();
    rmSync(agent.configFile);
    const urls = ['--source', site.db.url, '--target', site.cluster.url(site.topic)];
    expect(await agent.cli('init', ...urls, '--name', 'main')).toMatchObject({ code: 0 });
    const checked = await agent.json('check');
    expect(checked).toMatchObject({ ok: true, pipelines: [{ tables: ['t'], findings: [{ code: 'topic_missing' }] }] });
    expect(await (await site.cluster.admin()).listTopics()).not.toContain(site.topic);
    await agent.launch();
    await agent.wait();
    await other.query(`${T}; INSERT INTO t VALUES (9, 9); TRUNCATE t`);
    await site.db.query(`INSERT INTO t VALUES (2, 20); UPDATE t SET v = 11 WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2;
      DELETE FROM t WHERE id = 1; TRUNCATE t`);
    await agent.wait();
    await site.db.query(`CREATE TABLE \`a.b\` (id INT PRIMARY KEY, v INT) SELECT 4 AS id, 40 AS v`);
    expect((await agent.cli('wait')).code).toBe(0);

    const events = await site.events();
    expect(events.map(brief).join()).toMatch(
      /^r 1 10,c 2 20,u 1 11,d 2,tombstone 2,c 3 20,d 1,tombstone 1,t,d 3,tombstone 3,[cr] 4 40$/,
    );
    expect(events[0].source).toMatchObject({
      connector: 'mysql',
      name: 'main',
      db: site.db.name,
      table: 't',
      snapshot: 'true',
    });
    expect(events[2]).toMatchObject({ before: { id: 1, v: 10 }, source: { snapshot: 'false', file: 'binlog.000001' } });
    expect(Math.abs(events[2].source.ts_ms - Date.now())).toBeLessThan(300_000);
    expect([events[3].headers, events[5].headers]).toEqual([
      { '__debezium.newkey': '{"id":3}' },
      { '__debezium.oldkey': '{"id":2}' },
    ]);
    const { stdout } = await agent.cli('status');
    expect(stdout).toMatch(/main +streaming[\s\S]*Role +leader\n +Published 12 messages, over 1 partition/);
    const refusal = { code: 2, stderr: expect.stringContaining('cannot be read back') };
    expect(await agent.cli('verify', 'main')).toMatchObject(refusal);
    await agent.kill();
    expect(await agent.cli('verify')).toMatchObject(refusal);
  });

  test('partitions by a chosen column, and moves a row whose column changes', async () => {
    const rows = `INSERT INTO t SELECT n, n % 7, 'x' FROM ${numbers(30)}`;
    await using site = await sites.site(`CREATE TABLE t (id INT PRIMARY KEY, v INT, secret TEXT); ${rows}`, 4);
    const publish = { partition_by: 'v', schemas: false, tombstones: false, compression: 'zstd' };
    const agent = await site.start({ publish, tables: { t: { ignore_columns: ['secret'] } } });
    await site.db.query('UPDATE t SET v = v + 1 WHERE id <= 10; UPDATE t SET v = 100 WHERE id = 1');
    await agent.wait();

    const events = await site.events();
    const javas = kafkajs.Partitioners.DefaultPartitioner();
    const partitionMetadata = [0, 1, 2, 3].map((partitionId) => ({ partitionId, leader: 1 }));
    for (const { key, partition } of events)
      expect(partition).toBe(javas({ topic: '', partitionMetadata, message: { key: String(key.v) } }));
    expect(events.filter(({ headers }) => headers['tandem.left'] === 'moved')).toHaveLength(11);
    expect(events).toHaveLength(30 + 22);
    expect(events[0].key.__dbz__physicalTableIdentifier).toBe(`main.${site.db.name}.t`);
    expect(latest(events)).toEqual(await site.db.query('SELECT id, v FROM t ORDER BY id'));
  });

  test('compresses an oversized row, or parks it behind a placeholder until it fits', async () => {
    const table = 'CREATE TABLE t (id INT PRIMARY KEY, v INT, body LONGTEXT)';
    await using site = await sites.site(table, 1, { 'max.message.bytes': '100000', 'cleanup.policy': 'compact' });
    const agent = await site.start();
    const noise = (bytes) => Buffer.from(crypto.getRandomValues(new Uint8Array(bytes))).toString('base64');
    const [half, large] = [noise(60_000), noise(60_000) + noise(60_000) + noise(60_000)];
    const insert = "TRUNCATE t; INSERT INTO t VALUES (1, 1, REPEAT('a', 3000000)), (2, 2, ?), (3, 3, ?), (4, 4, '')";
    await site.db.query(`${insert}; UPDATE t SET v = 20 WHERE id = 2`, [half, large]);
    await agent.wait();

    const events = await site.events();
    expect(events.map(brief).join()).toBe('t,c 1 1,c 2 2,c 3 3,c 4 4,u 2 20');
    expect(events[1].after.body).toHaveLength(3_000_000);
    expect(events[3]).toMatchObject({
      after: { body: '__debezium_unavailable_value' },
      headers: { 'tandem.exact': '{"after":{"body":null}}' },
    });
    expect(events[5]).toMatchObject({ before: { id: 2, body: null }, after: { body: half } });
    const [entry, ...others] = await agent.json('dlq', 'list');
    expect([entry, others]).toMatchObject([{ table: 't', key: { id: '3' }, reason: 'rejected' }, []]);
    expect((await agent.cli('dlq', 'replay', `${entry.id}`)).code).toBe(1);
    await site.setLimit(1_000_000);
    expect(await agent.cli('dlq', 'replay', `${entry.id}`)).toMatchObject({ code: 0 });
    expect((await site.events()).at(-1).after).toEqual({ id: 3, v: 3, body: large });
    expect(await agent.dlq()).toEqual([]);
  });

  test('forceSync goes ahead of a backlog, and no older state follows it, even after a crash', async () => {
    await using site = await sites.site(`${T}; INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)`, 1);
    const agent = await site.start();
    await agent.client.pause('main');
    await site.db.query('UPDATE t SET v = 1; UPDATE t SET v = 2; DELETE FROM t WHERE id = 3');
    for (const id of [1, 3]) expect(await agent.json('sync', 'main', 't', `id=${id}`)).toMatchObject({ synced: true });
    await site.db.query('UPDATE t SET v = 3');
    expect((await site.events()).slice(3).map(brief).join()).toBe('r 1 2,d 3,tombstone 3');
    await agent.kill();
    await agent.launch();
    await seen(agent, 'the pause to last', ({ state }) => state === 'paused');
    await agent.client.resume('main');
    await agent.wait();

    const byId = Map.groupBy((await site.events()).slice(3), ({ key }) => key.id);
    const histories = [1, 2, 3].map((id) => byId.get(id).map(brief).join());
    // The state that was synced may come once more.
    expect(histories.join(';')).toMatch(/^r 1 2,(u 1 2,)?u 1 3;u 2 1,u 2 2,u 2 3;(,?d 3,tombstone 3){1,2}$/);
    await agent.cli('force-sync', 'main', 'off');
    expect(await agent.json('sync', 'main', 't', 'id=1')).toMatchObject({ skipped: 'force_sync_off' });
  });

  test('completes partial images from the source, and never goes back', async () => {
    const table = "CREATE TABLE t (id INT PRIMARY KEY, v INT, w CHAR(4) NOT NULL DEFAULT 'kept')";
    await using site = await sites.site(`${table}; INSERT INTO t (id, v) VALUES (1, 0), (2, 0), (3, 0)`);
    const agent = await site.start();
    await agent.stop();
    await site.db.query(`SET binlog_row_image = MINIMAL; UPDATE t SET v = 1; INSERT INTO t (id, v) VALUES (4, 1);
      UPDATE t SET id = 5 WHERE id = 2; DELETE FROM t WHERE id = 3; SET binlog_row_image = FULL;
      CREATE TABLE apart (id INT PRIMARY KEY); UPDATE t SET v = 2; CREATE TABLE aside (id INT PRIMARY KEY); UPDATE t SET v = 3`);
    await agent.launch();
    await agent.wait();

    const events = await site.events();
    expect(latest(events)).toEqual(await site.db.query('SELECT * FROM t ORDER BY id'));
    for (const some of Map.groupBy(
      events.filter(({ after }) => after),
      ({ key }) => key.id,
    ).values()) {
      const values = some.map(({ after }) => after.v);
      expect(values).toEqual(values.toSorted());
      expect(some.every(({ after }) => after.w === 'kept')).toBe(true);
    }
  });

  test('follows schema changes, new tables, a reload and a resync, and keeps the bytes of its keys', async () => {
    await using site = await sites.site(
      `${T}; INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE u LIKE t; INSERT INTO u VALUES (7, 7)`,
      1,
    );
    const agent = await site.start({ tables: ['t', 'n*'] });
    let count = 2;
    const news = async (sql: string) => {
      if (sql) await site.db.query(sql);
      await agent.wait();
      const fresh = (await site.events()).slice(count);
      count += fresh.length;
      return fresh.map(({ op, after }) => `${op} ${Object.values(after ?? {})}`).join(';');
    };
    expect(await news('ALTER TABLE t ADD a INT')).toBe('');
    expect(await news('ALTER TABLE t ADD b INT DEFAULT (id * 10)')).toBe('r 1,1,,10;r 2,2,,20');
    expect(await news('ALTER TABLE t MODIFY id BIGINT, MODIFY v DOUBLE')).toBe('r 1,1,,10;r 2,2,,20');
    expect(new Set((await site.read()).map(({ key }) => key.toString())).size).toBe(2);
    expect((await agent.status()).tables[0].drift).toEqual([]);
    expect(await news('ALTER TABLE t MODIFY id VARCHAR(9)')).toBe('r 1,1,,10;r 2,2,,20');
    expect((await agent.status()).tables[0].drift).toEqual([expect.stringContaining('key has changed')]);
    expect(await news('CREATE TABLE n (id INT); INSERT INTO n VALUES (5)')).toBe('');
    expect((await agent.status()).tables.find(({ name }) => name === 'n').problem.code).toBe('table_has_no_key');
    expect(await news('ALTER TABLE n ADD PRIMARY KEY (id)')).toBe('r 5');
    agent.rewrite(site.config());
    await agent.client.reload();
    expect(await news('')).toBe('r 7,7');
    await agent.cli('resync', 'main', '--table', 'n');
    expect(await news('')).toBe('r 5');
  });

  test('rides out drills, has metrics, and publishes nothing in stage verify', async () => {
    await using site = await sites.site(T, 1);
    const http = { listen: `127.0.0.1:${await freePort()}`, token: 'a-token-of-some-length' };
    const agent = await site.start({}, { http });
    for (const [id, side] of ['target', 'source'].entries()) {
      await agent.cli('drill', 'main', side, '--for', '5m');
      await site.db.query(`INSERT INTO t VALUES (${id}, 0)`);
      await seen(agent, 'the outage', ({ state, problem }) => state === 'retrying' && problem.code === 'unreachable');
      await agent.cli('drill', 'main', side, '--end');
      await agent.wait();
    }
    const metrics = await fetch(`http://${http.listen}/metrics`, {
      headers: { Authorization: `Bearer ${http.token}` },
    });
    expect(await metrics.text()).toContain('tandem_published_messages_total{pipeline="main"} 2');

    const restage = async (stage: string) => {
      agent.rewrite({ http, pipelines: { main: site.config({ stage }) } });
      await agent.client.reload();
    };
    await restage('verify');
    await site.db.query('INSERT INTO t VALUES (2, 0)');
    await agent.wait();
    expect(await agent.json('sync', 'main', 't', 'id=2')).toMatchObject({ skipped: 'stage_verify' });
    expect(await site.read()).toHaveLength(2);
    await restage('live');
    await agent.wait();
    expect((await site.events()).map(brief).join()).toBe('c 0 0,c 1 0,c 2 0');
  });

  test('names what stands in its way', async () => {
    await using site = await sites.site(`${T}; CREATE TABLE keyless (v INT); INSERT INTO t VALUES (1, 1)`, 1);
    const agent = await site.prepare({ publish: { partition_by: { t: 'nope' } } });
    const { pipelines } = await agent.json('check');
    const codes = pipelines[0].findings.map(({ level, code }) => `${level} ${code}`).sort();
    expect(codes).toEqual(['error partition_column_missing', 'error table_has_no_key']);
    expect((await agent.cli('run')).code).not.toBe(0);

    agent.rewrite(site.config({ tables: ['t'] }));
    await agent.launch();
    await agent.wait();
    await agent.stop();
    const admin = await site.cluster.admin();
    const positionTopic = `tandem.${site.topic}.main.position`;
    await admin.deleteTopics({ topics: [positionTopic] });
    await agent.launch();
    expect((await seen(agent, 'the stop', ({ state }) => state === 'stopped')).problem.code).toBe('position_missing');
    await agent.client.resync('main', null);
    await agent.wait();
    expect((await site.events()).map(brief).join()).toBe('r 1 1,r 1 1');
  });
});
