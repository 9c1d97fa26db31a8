import { describe, expect, test } from 'vitest';
import { FaultProxy } from '../support/proxy.ts';
import { Server } from '../support/server.ts';
import { brief, expectLevel, seen, useSites } from './rig.ts';

const sites = useSites();
const FAMILY = `CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3);
  CREATE TABLE c (id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES p (id) ON DELETE CASCADE);
  INSERT INTO c VALUES (10, 1), (20, 2), (30, 3)`;
const PLAIN = { schemas: false };
const historyOf = (events) =>
  events
    .filter(({ source }) => source?.table === 'c')
    .map(brief)
    .join();

describe.concurrent('a publisher', () => {
  test('goes on from a promoted replica, with each change once', async () => {
    await using primary = await Server.start([], 'mariadb');
    await using replica = await Server.start(['--log-slave-updates'], 'mariadb');
    await replica.admin.query(`FLUSH BINARY LOGS; CHANGE MASTER TO MASTER_HOST = '127.0.0.1',
      MASTER_PORT = ${primary.port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos; START REPLICA`);
    await using site = await sites.site(FAMILY, 1, {}, primary);
    using proxy = await FaultProxy.start(primary.port);
    const agent = await site.start({ source: proxy.url(site.db), publish: PLAIN });
    await agent.client.pause('main');
    await site.db.query('INSERT INTO c VALUES (11, 1); DELETE FROM p WHERE id = 1');
    const gtids = await site.db.value('SELECT @@gtid_binlog_pos');
    expect(await replica.admin.value('SELECT MASTER_GTID_WAIT(?, 60)', [gtids])).toBe(0);
    await replica.admin.query('STOP REPLICA');
    proxy.upstreamPort = replica.port;
    proxy.cut();
    using promoted = await replica.session(site.db.name);
    await promoted.query('UPDATE c SET v = 3 WHERE id = 20');
    await agent.client.resume('main');
    await agent.wait();
    expect(historyOf(await site.events())).toBe('r 10 1,r 20 2,r 30 3,c 11 1,u 20 3,d 10,d 11');
  });

  test('does not take a cascade for done while semi-sync hides it from reads', async () => {
    await using server = await Server.start([], 'mariadb');
    await using site = await sites.site(FAMILY, 1, {}, server);
    const agent = await site.start({ publish: PLAIN });
    await server.admin.query(
      `SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_master_timeout = 600000,
        GLOBAL rpl_semi_sync_master_enabled = ON`,
    );
    using writer = await site.db.session();
    const deleted = writer.query('DELETE FROM p WHERE id = 1');
    await seen(agent, 'the hidden commit', ({ problem }) => problem?.code === 'commit_not_visible');
    await server.admin.query('SET GLOBAL rpl_semi_sync_master_enabled = OFF');
    await deleted;
    await agent.wait();
    expect(historyOf(await expectLevel(site, ['p', 'c']))).toBe('r 10 1,r 20 2,r 30 3,d 10');
  });
});
