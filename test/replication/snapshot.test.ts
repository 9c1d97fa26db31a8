import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';

const servers = useServers();
const DEFINITION = 'CREATE TABLE t (id INT PRIMARY KEY, v INT, pad VARCHAR(500))';
const ROWS = 50_000;

/** Starts a copy that an uncommitted row on the target holds up after its first chunks. */
async function heldCopy(settings = {}) {
  const link = await servers.link(
    `${DEFINITION}; INSERT INTO t SELECT seq * 2, seq, REPEAT('x', 500) FROM seq_1_to_${ROWS}`,
  );
  await link.target.query(DEFINITION);
  const blocker = await link.target.session();
  await blocker.query('BEGIN; INSERT INTO t (id) VALUES (20000)');
  await link.launch(settings);
  // One lane waits for the row, and the others run dry once its backlog has filled the queue.
  await link.until('the first chunks', ({ snapshot }) => snapshot?.rows_done > 0);
  await until('the copy to reach the row', async () => (await link.target.value('SELECT MAX(id) FROM t')) > 20_000);
  return Object.assign(link, { release: () => blocker.query('ROLLBACK') });
}

test.each(['held', 'killed'])(
  'an uncopied row that moves into the copied range arrives once (copy %s)',
  async (what) => {
    await using link = await heldCopy();
    const status = await link.agent.status();
    expect(status).toMatchObject({
      state: 'copying',
      snapshot: { tables_total: 1, tables_done: 0, eta_ms: expect.any(Number) },
    });
    if (what === 'killed') await link.agent.kill();
    await link.source.query(
      `UPDATE t SET id = 1 WHERE id = ${ROWS * 2}; UPDATE t SET id = ${ROWS * 2 + 1} WHERE id = 2`,
    );
    await link.release();
    if (what === 'killed') await link.agent.launch();
    await link.expectEqual();
  },
);

test('a killed copy goes on from where it was, under load', async () => {
  await using link = await servers.link(`${DEFINITION}; INSERT INTO t SELECT seq, seq, '' FROM seq_1_to_400000`);
  await using traffic = new Traffic(link.source, churn(400_000));
  await link.launch();
  await link.until('most to be copied', ({ snapshot }) => snapshot?.rows_done > 250_000);
  await link.agent.kill();
  await link.agent.launch();
  await traffic.advance(100);
  await traffic.stop();
  await link.expectEqual();
  expect((await link.agent.status()).changes_total - 2 * traffic.count).toBeLessThan(350_000);
});

test.each([
  ['manual', 'none'],
  ['mirror', 'none'],
  ['mirror', 'minimal'],
])('a table that changes between two attempts ends right (%s, locking %s)', async (schema, locking) => {
  await using link = await heldCopy({ schema, snapshot: { locking } });
  await link.agent.kill();
  await link.source.query(`ALTER TABLE t DROP pad, ADD n INT DEFAULT 8; DELETE FROM t WHERE id > 3000;
    CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t; RENAME TABLE u TO w`);
  await link.release();
  await link.agent.launch();
  await link.expectEqual(schema === 'manual' ? { columns: ['id', 'v'] } : {});
});

test('a commit that waits for a semi-sync acknowledgement arrives, and no refresh writes back its old value', async () => {
  await using source = await Server.start([
    '--rpl-semi-sync-master-wait-point=AFTER_SYNC',
    '--rpl-semi-sync-master-timeout=600000',
  ]);
  await using link = await servers.link(
    'CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)',
    source,
  );
  await source.admin.query('SET GLOBAL rpl_semi_sync_master_enabled = ON');
  using writer = await link.source.session();
  const commit = writer.query('UPDATE t SET v = 2');
  const waiters = "SHOW STATUS LIKE 'Rpl_semi_sync_master_wait_sessions'";
  await until('the commit to wait', async () => (await source.admin.rows(waiters))[0][1] === '1');
  await link.launch();
  await until('the logged row', async () => (await link.target.value('SELECT v FROM t')) === 2);
  await link.agent.cli('resync', 'main');
  await link.until('the refresh to wait', ({ problem }) => problem?.code === 'commit_not_visible');
  expect(await link.target.value('SELECT v FROM t')).toBe(2);
  await source.admin.query('SET GLOBAL rpl_semi_sync_master_enabled = OFF');
  await commit;
  await link.expectEqual();
});

test('extended locking does not lock out a target on the same server', async () => {
  const { source } = servers;
  await using link = await servers.link(`${DEFINITION}; INSERT INTO t VALUES (1, 1, 'x')`, source, source);
  await source.admin.query(`CREATE USER flusher; GRANT RELOAD, REPLICATION SLAVE, BINLOG MONITOR ON *.* TO flusher;
    GRANT SELECT ON ${link.source.name}.* TO flusher`);
  const snapshot = { locking: 'extended' };
  await link.start({ snapshot });
  await link.expectEqual();
  link.agent.rewrite(link.config({ snapshot, source: link.source.url.replace('root', 'flusher') }));
  expect((await link.agent.cli('check')).stdout).toMatch(/GRANT SELECT, LOCK TABLES/);
});

test('a start that is stopped while it makes the tables copies them all by snapshot the next time', async () => {
  const tables = Array.from({ length: 20 }, (_, n) => `CREATE TABLE t${n} (id INT PRIMARY KEY) SELECT 1 id`);
  await using link = await servers.link(tables.join(';'));
  await link.launch();
  await until('the first table', () => link.agent.output.includes('Created the table'));
  await link.agent.kill();
  await link.agent.launch();
  await link.expectEqual();
  expect(link.agent.output).not.toContain('Backfilled');
});

test('a table that the server cannot upsert into holds up no other', async () => {
  await using link = await servers.link(`${DEFINITION}; INSERT INTO t VALUES (1, 1, 'x');
    CREATE TABLE rent (id INT, a DATE, b DATE, PERIOD FOR p (a, b), PRIMARY KEY (id, p WITHOUT OVERLAPS));
    INSERT INTO rent VALUES (1, '2020-01-01', '2021-01-01')`);
  await link.start();
  expect(await link.target.value('SELECT v FROM t')).toBe(1);
  expect(await link.agent.dlq()).toMatchObject([{ table: 'rent', error: expect.stringContaining('OVERLAPS') }]);
});
