import { describe, expect, test } from 'vitest';
import { baseTables } from '../support/compare.ts';
import { numbers, useServers } from '../support/pair.ts';
import { churn, Traffic } from '../support/traffic.ts';

const servers = useServers();
const TABLE = `CREATE TABLE t (id INT PRIMARY KEY, v INT, spare INT DEFAULT 3); INSERT INTO t SELECT n, n, n FROM ${numbers(300)}`;

describe('under load', () => {
  test.each([
    ['source', 'target', 'INT DEFAULT 8'],
    ['target', 'source', 'INT DEFAULT 8'],
    ['target', 'source', 'CHAR(36) DEFAULT (UUID())'],
  ])('a column added to the %s, then the %s, as %s, gets the source values', async (first, second, definition) => {
    await using link = await servers.link(TABLE);
    await link.start();
    await using traffic = new Traffic(link.source, churn(400));
    // MySQL refuses to log an ALTER that it calls unsafe, so there the default is set after the column is filled.
    const computed = link.source.server.flavor === 'mysql' && definition.includes('UUID');
    const add = {
      source: computed ? 'ALTER TABLE t ADD n CHAR(36) DEFAULT (CONCAT(id, 7))' : `ALTER TABLE t ADD n ${definition}`,
      target: `ALTER TABLE t ADD n ${definition.split(' ')[0]} AFTER id`,
    };
    await link[first].query(add[first]);
    await link.until('drift to show', ({ tables }) => tables[0].drift[0]?.includes(`only on the ${first}`), 10_000);
    await traffic.advance(100);
    await link[second].query(add[second]);
    await traffic.advance(100);
    await traffic.stop();
    await link.expectEqual();
    expect(await link.agent.status()).toMatchObject({ state: 'streaming', tables: [{ drift: [] }] });
  });

  test.each(['source', 'target'])('a nullable column dropped from the %s stops nothing', async (side) => {
    await using link = await servers.link(TABLE);
    await link.start();
    await using traffic = new Traffic(link.source, churn(400));
    await traffic.advance(100);
    await link[side].query('ALTER TABLE t DROP spare');
    await traffic.advance(200);
    await traffic.stop();
    await link.expectEqual({ columns: ['id', 'v'] });
  });
});

describe.each(['manual', 'mirror'])('schema: %s', (schema) => {
  const STEPS = {
    'a truncate': 'TRUNCATE t; INSERT INTO t (id) VALUES (5)',
    'a dropped partition': `ALTER TABLE t PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (100), PARTITION b VALUES LESS THAN MAXVALUE);
      ALTER TABLE t DROP PARTITION a`,
    'a type change that alters values': "SET sql_mode = ''; ALTER TABLE t MODIFY v TINYINT",
    'a key that is numbered anew':
      'DELETE FROM t WHERE id < 9; ALTER TABLE t DROP PRIMARY KEY, DROP id, ADD id INT AUTO_INCREMENT PRIMARY KEY FIRST',
    'a key of 0 that is renumbered':
      'INSERT INTO t (id) VALUES (0); DELETE FROM t WHERE id = 1; ALTER TABLE t MODIFY id BIGINT AUTO_INCREMENT',
    'a table dropped and made again':
      'DROP TABLE t; CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1000, 1)',
    'a swap by gh-ost': `CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT id, -v, spare FROM t WHERE id > 9;
      RENAME TABLE t TO _t_del, _t_gho TO t; UPDATE t SET v = 0 WHERE id = 20; DROP TABLE _t_del`,
    'two tables that swap names': `CREATE TABLE u LIKE t; INSERT INTO u VALUES (1,2,3); RENAME TABLE t TO x, u TO t, x TO u;
      INSERT INTO t VALUES (2,2,2); DELETE FROM u WHERE id = 2`,
    'a table made from a query': 'CREATE TABLE u (PRIMARY KEY (id)) SELECT * FROM t; DELETE FROM u WHERE id < 5',
    'a repeated CREATE and a needless DROP':
      'CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY); DROP TABLE IF EXISTS absent; DELETE FROM t LIMIT 1',
  };

  test.each(
    Object.keys(STEPS).flatMap((name) => [
      [name, 'streaming'],
      [name, 'stopped'],
    ]),
  )('%s, while %s', async (name, when) => {
    await using link = await servers.link(TABLE);
    await link.start({ schema });
    const play = () => link.source.query(`UPDATE t SET v = v + 1 WHERE id < 50; ${STEPS[name]}`);
    await (when === 'stopped' ? link.whileStopped(play) : play());
    await link.expectEqual();
    expect(await baseTables(link.target)).toEqual(await baseTables(link.source));
  });
});

test('manual mode alters and drops nothing, and leaves a filled table that appears later alone', async () => {
  await using link = await servers.link(`${TABLE}; CREATE TABLE gone (id INT PRIMARY KEY)`);
  await link.target.query('CREATE TABLE theirs (id INT PRIMARY KEY); INSERT INTO theirs VALUES (7)');
  await link.start();
  const before = await link.target.rows('SHOW CREATE TABLE t');
  await link.source.query(`ALTER TABLE t ADD n INT, ADD INDEX (v); INSERT INTO gone VALUES (1); DROP TABLE gone;
    CREATE TABLE theirs (id INT PRIMARY KEY); INSERT INTO theirs VALUES (1); TRUNCATE theirs; INSERT INTO theirs VALUES (2)`);
  await link.agent.wait();
  expect(await link.target.rows('SHOW CREATE TABLE t')).toEqual(before);
  expect(await link.target.rows('SELECT * FROM gone UNION ALL SELECT * FROM theirs')).toEqual([[1], [7]]);
  expect((await link.agent.status()).tables[1]).toMatchObject({
    name: 'theirs',
    state: 'held',
    problem: { code: 'target_filled' },
  });
  await link.agent.cli('resync', 'main', '--table', 'theirs');
  await link.expectEqual({ tables: ['theirs'] });
});

test('a mirror follows views and a changed key, and skips triggers', async () => {
  await using link = await servers.link(`${TABLE}; CREATE VIEW early AS SELECT id FROM t`);
  await link.start({ schema: 'mirror' });
  await link.whileStopped(async () => {
    await link.source.query(
      `UPDATE t SET spare = 1 WHERE id < 9; ALTER TABLE ${link.source.name}.t DROP PRIMARY KEY, ADD PRIMARY KEY (v, id)`,
    );
    await link.source.query('CREATE TRIGGER bump BEFORE INSERT ON t FOR EACH ROW SET NEW.spare = NEW.spare + 1');
    await link.source.query('INSERT INTO t VALUES (1, 5000, 1); CREATE VIEW late AS SELECT COUNT(*) FROM early');
  });
  await link.expectEqual();
  expect(await link.target.value('SELECT * FROM late')).toBe(301);
  expect(await link.target.rows('SHOW TRIGGERS')).toEqual([]);
});

test('a mirror that is killed while a statement runs on the target ends right', async () => {
  await using link = await servers.link(TABLE);
  await link.start({ schema: 'mirror' });
  using blocker = await link.target.session();
  await blocker.query('BEGIN; SELECT * FROM t LIMIT 1');
  await link.source.query(
    'ALTER TABLE t RENAME COLUMN v TO w, RENAME COLUMN spare TO v; UPDATE t SET v = 0 WHERE id = 1',
  );
  const waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'ALTER TABLE%RENAME%'";
  await expect.poll(() => link.target.value(waiting), { timeout: 60_000 }).toBe(1);
  await link.agent.kill();
  await blocker.query('COMMIT');
  await link.agent.launch();
  await link.expectEqual();
});

test('ignored columns are not written, also in a table that Tandem creates', async () => {
  await using link = await servers.link(
    "CREATE TABLE t (id INT PRIMARY KEY, card CHAR(4) NOT NULL, v INT); INSERT INTO t VALUES (1,'4242',1)",
  );
  await link.start({ tables: { t: { ignore_columns: ['CARD'] } } });
  await link.source.query("INSERT INTO t VALUES (2,'4242',2)");
  await link.expectEqual({ columns: ['id', 'v'] });
  expect(await link.target.rows('SELECT DISTINCT card FROM t')).toEqual([[null]]);
});

test('a table that is dropped on the target is made and filled again', async () => {
  await using link = await servers.link(TABLE);
  await link.start();
  await link.target.query('DROP TABLE t');
  await link.source.query('DELETE FROM t WHERE id = 1');
  await link.expectEqual();
});

test('a mirror keeps what only the target has, when columns were added and dropped there first', async () => {
  await using link = await servers.link(`${TABLE}; CREATE VIEW brief AS SELECT 1`);
  await link.target.query('CREATE VIEW theirs AS SELECT 7');
  await link.start({ schema: 'mirror' });
  await link.target.query("ALTER TABLE t ADD n INT FIRST, ADD note TEXT, DROP spare; UPDATE t SET note = 'kept'");
  await link.whileStopped(() =>
    link.source.query('ALTER TABLE t ADD (N BIGINT DEFAULT 8, m INT); ALTER TABLE t DROP spare; DROP VIEW brief'),
  );
  await link.expectEqual();
  expect(await link.target.rows('SELECT DISTINCT note, n FROM t')).toEqual([['kept', 8]]);
  expect((await link.agent.status()).tables[0].drift).toEqual(['Column note is only on the target.']);
  expect(await link.target.rows("SHOW FULL TABLES WHERE Table_type = 'VIEW'")).toEqual([['theirs', 'VIEW']]);
});
