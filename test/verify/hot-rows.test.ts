import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { churn, Traffic } from '../support/traffic.ts';
import { until } from '../support/until.ts';

const servers = useServers();
const TABLE = 'CREATE TABLE t (id INT PRIMARY KEY, v INT)';

test('100,000 changes to a few hot rows raise no mismatch, with a slow target and a lagging replica', async () => {
  await using replica = await Server.start();
  await using link = await servers.link(`${TABLE}; INSERT INTO t SELECT seq, 0 FROM seq_100_to_119`);
  await link.target.query(`${TABLE}; CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW DO SLEEP(0.01);
    CREATE TRIGGER wrong BEFORE INSERT ON t FOR EACH ROW SET NEW.v = NEW.v + (NEW.id = 999)`);
  await replica.admin.query(`CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${servers.target.port},
    MASTER_USER = 'root', MASTER_DELAY = 2; START SLAVE`);
  await until('the replica to have the table', () => replica.admin.query(`SELECT * FROM ${link.target.name}.t`));
  await link.start({
    tables: { '*': { target_triggers: 'run' } },
    verify: { delay: '50ms', replica: `mysql://root@127.0.0.1:${replica.port}/${link.target.name}` },
  });

  await using flipping = new Traffic(link.source, (random) => `DO SLEEP(0.002); ${churn(4)(random)}`);
  // The rows go round three values, so that an old image often equals a later state.
  const round = 'UPDATE t SET v = (v + 1) % 3 WHERE id >= 100;'.repeat(50);
  for (let changes = 0; changes < 100_000; changes += 1000) await link.source.query(`${round} DO SLEEP(0.02)`);
  await flipping.stop();
  // The target gets this last row wrong, so its entry shows that the check has come to the end.
  await link.source.query('INSERT INTO t VALUES (999, 0)');
  await link.agent.wait();
  const { checks } = await link.until('the end', ({ checks }) => checks.mismatched > 0 && checks.behind_ms === 0);
  expect(await link.agent.dlq()).toMatchObject([{ key: { id: '999' }, reason: 'different' }]);
  expect(checks.mismatched).toBe(1);
  expect(checks.matched).toBeGreaterThan(20);
}, 180_000);

test('the suggested delay follows how long changes take to arrive, down and up', async () => {
  await using link = await servers.link(TABLE);
  await link.start();
  let id = 0;
  await using traffic = new Traffic(link.source, () => `INSERT INTO t VALUES (${id++}, 0); DO SLEEP(0.05)`);
  const { checks } = await link.until('a suggestion', ({ checks }) => checks.suggested_delay_ms);
  expect(checks.suggested_delay_ms).toBeLessThan(checks.delay_ms);
  using blocker = await link.target.session();
  await blocker.query('BEGIN; SELECT * FROM t FOR UPDATE');
  await link.until('the target to fall behind', ({ lag_ms }) => lag_ms > checks.suggested_delay_ms);
  await blocker.query('ROLLBACK');
  await link.until('a longer one', (status) => status.checks.suggested_delay_ms > checks.suggested_delay_ms);
  await traffic.stop();
});
