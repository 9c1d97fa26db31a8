import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { useServers } from '../support/pair.ts';
import { alertOf, statementsIn, untilCalm } from './advice.ts';

const servers = useServers();

test('a column that the target lacks is never passed as equal, and the printed ALTER ends that', async () => {
  await using link = await servers.link('CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)');
  const { source, target } = link;
  const config = (drift_age: string) => ({
    alerts: { lag: '1h', drift_age },
    pipelines: { main: link.config({ tables: { t: { ignore_columns: ['id2'] } } }) },
  });
  await source.query('ALTER TABLE t ADD id2 INT');
  const agent = await Agent.start(config('1h'));
  link.agent = agent;
  await agent.wait();
  await source.query(`ALTER TABLE t ADD \`the note\` VARCHAR(9) CHARSET latin1 NOT NULL, ADD day DATE NOT NULL DEFAULT '2020-01-02',
    ADD state ENUM('it''s', '😀') CHARSET utf8mb4, ADD twice INT AS (id * 2) STORED;
    UPDATE t SET \`the note\` = 'é', state = id`);

  const { code, stdout } = await agent.cli('verify');
  expect([code, stdout]).toEqual([1, expect.stringContaining('main: 4 columns not copied')]);
  const report = await agent.json('verify');
  expect(report).toMatchObject({ equal: false, pipelines: [{ tables: [{ result: 'incomplete' }] }] });
  const waited = await agent.cli('wait');
  expect([waited.code, statementsIn(waited.stdout)]).toEqual([0, statementsIn(stdout)]);
  expect(waited.stdout).not.toContain('Caught up');
  const early = await agent.cli('status', '--check');
  expect([early.code, early.stdout.split('\n')[0]]).toEqual([0, 'No alert yet, but 4 columns are not copied.']);

  const { tables } = await link.until('the drift to age', (status) => status.tables[0].uncopied.age_ms > 3000);
  expect(tables[0].proof.proved_ms).toBeNull();
  await link.whileStopped(async () => agent.rewrite(config('3s')));
  const restarted = await link.until('the table', (status) => status.tables[0]?.uncopied);
  expect(restarted.tables[0].uncopied.age_ms).toBeGreaterThan(3000);
  const statements = statementsIn((await alertOf(agent, 'schema_drift')).next);
  expect(statements).toEqual(statementsIn(stdout));

  await target.server.admin.query(statements[0]);
  expect((await agent.cli('verify')).code).toBe(0);
  await link.expectEqual({ columns: ['id', 'the note', 'day', 'state', 'twice'] });
  expect((await agent.status()).tables[0]).toMatchObject({ drift: [], proof: { proved_ms: expect.any(Number) } });
  await untilCalm(agent);
});

test('check advises the ALTER for narrower columns, keeps their defaults, and narrows none', async () => {
  await using link =
    await servers.link(`CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR(150) NOT NULL, cost DECIMAL(9,4),
    at DATETIME(3), e ENUM('a','b'), n INT, wide VARCHAR(5), body TEXT);
    INSERT INTO t VALUES (5000000000, REPEAT('한', 150), 1.2345, '2020-01-01 00:00:00.123', 'b', NULL, 'x', REPEAT('x', 99))`);
  const { target } = link;
  await target.query(`CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(80) COLLATE utf8mb4_bin NOT NULL DEFAULT 'it''s',
    cost DECIMAL(9,2) DEFAULT 1.5, at DATETIME DEFAULT CURRENT_TIMESTAMP, e ENUM('a'), n BIGINT NOT NULL DEFAULT 7,
    wide VARCHAR(50), body VARCHAR(9) CHARSET latin1 DEFAULT 'none')`);
  await link.start();
  const { agent } = link;
  const finding = async () =>
    (await agent.json('check')).pipelines[0].findings.find(({ code }) => code === 'schema_drift');
  const { next, sql } = await finding();
  expect(next).not.toContain('ignore_columns');
  expect(statementsIn((await agent.cli('check')).stdout)).toEqual([sql]);

  await target.server.admin.query(sql);
  expect(next).toContain('`tandem dlq replay main`');
  expect((await agent.cli('dlq', 'replay', 'main')).code).toBe(0);
  await link.expectEqual();
  expect(await finding()).toMatchObject({ message: expect.stringContaining('Column wide is'), sql: null });
  await target.query('INSERT INTO t VALUES ()');
  const defaults = "SELECT name, cost, at IS NULL, n, body, name = 'IT''S' FROM t WHERE id = 5000000001";
  expect(await target.rows(defaults)).toEqual([["it's", '1.5000', 0, 7, 'none', 0]]);
});
