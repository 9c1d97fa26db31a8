import { expect, test } from 'vitest';
import { numbers, useServers } from '../support/pair.ts';
import { Traffic } from '../support/traffic.ts';

const servers = useServers();
const BOTH = 'ON DELETE CASCADE ON UPDATE CASCADE';
const FAMILY = `CREATE TABLE p (id INT PRIMARY KEY, v INT);
  CREATE TABLE c (p INT, n INT, v INT, PRIMARY KEY (p, n), FOREIGN KEY (p) REFERENCES p (id) ${BOTH});
  CREATE TABLE g (p INT, n INT, m INT, PRIMARY KEY (p, n, m), FOREIGN KEY (p, n) REFERENCES c (p, n) ${BOTH});
  INSERT INTO p VALUES (1,0),(2,0),(3,0); INSERT INTO c SELECT id, n, 0 FROM p, ${numbers(3)};
  INSERT INTO g SELECT p, n, 1 FROM c`;

test("a cascade changes the children's own keys, and REPLACE removes them", async () => {
  await using link = await servers.link(FAMILY);
  await link.start();
  await link.source.query('UPDATE p SET id = 9 WHERE id = 1; REPLACE INTO p VALUES (2, 5)');
  await link.expectEqual();
  expect(await link.target.rows('SELECT DISTINCT p FROM g ORDER BY p')).toEqual([[3], [9]]);
});

test('writing a parent again leaves its children on the target', async () => {
  await using link = await servers.link(FAMILY);
  await link.start();
  await link.source.query('UPDATE p SET v = 1');
  await link.agent.kill();
  await link.agent.launch();
  await link.agent.cli('resync', 'main', '--table', 'p');
  await link.expectEqual();
  expect(await link.target.value('SELECT COUNT(*) FROM g')).toBe(9);
});

test.each([[['c', 'g']], [['g']]])('cascades reach %s through tables that are not copied', async (tables) => {
  await using link = await servers.link(FAMILY);
  await link.start({ tables });
  await link.source.query('DELETE FROM p WHERE id = 1; UPDATE p SET id = 7 WHERE id = 2');
  await link.expectEqual({ tables });
});

test('a cascade from another database is followed', async () => {
  using other = await servers.source.database();
  await other.query('CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1),(2)');
  await using link =
    await servers.link(`CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES ${other.name}.p (id) ${BOTH});
    INSERT INTO c VALUES (1,1),(2,2)`);
  await link.start();
  await other.query('DELETE FROM p WHERE id = 1');
  await link.expectEqual();
});

test("a cascade through another database's tables is followed, also from a key that is new", async () => {
  using other = await servers.source.database();
  await other.query(`CREATE TABLE top (id INT PRIMARY KEY); INSERT INTO top VALUES (1),(2);
    CREATE TABLE p (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ${BOTH}); INSERT INTO p VALUES (1),(2)`);
  await using link =
    await servers.link(`CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES ${other.name}.p (id) ${BOTH});
    INSERT INTO c VALUES (1,1),(2,2)`);
  await link.start();
  await other.query('DELETE FROM top WHERE id = 1');
  await link.expectEqual();
  await other.query(`CREATE TABLE above (id INT PRIMARY KEY); INSERT INTO above VALUES (2);
    ALTER TABLE top ADD FOREIGN KEY (id) REFERENCES above (id) ${BOTH}; DELETE FROM above`);
  await link.expectEqual();
});

test('a cascade is followed though a foreign key of the same name has other rules by now', async () => {
  const key = (rules: string) => `ALTER TABLE c ADD CONSTRAINT up FOREIGN KEY (p) REFERENCES p (id) ${rules}`;
  const drop = 'ALTER TABLE c DROP FOREIGN KEY up';
  await using link =
    await servers.link(`CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT);
    INSERT INTO p VALUES (1),(2); INSERT INTO c VALUES (1,1),(2,2); ${key('')}`);
  await link.start();
  await link.whileStopped(() =>
    link.source.query(`${drop}; ${key(BOTH)}; DELETE FROM p WHERE id = 1; ${drop}; ${key('')}`),
  );
  await link.expectEqual();
});

test('a cascade is followed though its foreign key came and went while the agent was stopped', async () => {
  await using link =
    await servers.link(`CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT);
    INSERT INTO p VALUES (1),(2); INSERT INTO c VALUES (1,1),(2,2)`);
  await link.start();
  await link.whileStopped(() =>
    link.source.query(`ALTER TABLE c ADD CONSTRAINT brief FOREIGN KEY (p) REFERENCES p (id) ${BOTH};
      DELETE FROM p WHERE id = 1; ALTER TABLE c DROP FOREIGN KEY brief`),
  );
  await link.expectEqual();
});

test.each([1, 2])('random cascades over three levels and a tree converge through crashes (seed %i)', async (seed) => {
  await using link = await servers.link(`CREATE TABLE p (id INT PRIMARY KEY);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ${BOTH});
    CREATE TABLE g (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ${BOTH});
    CREATE TABLE s (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE tree (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE)`);
  await link.start();
  let next = 1;
  await using traffic = new Traffic(
    link.source,
    (random) => {
      const [p, c, node] = [random(6) * 1000, random(20) * 1000, random(12)];
      const insert = `INSERT IGNORE INTO p VALUES (${p}); INSERT IGNORE INTO c VALUES (${c}, ${p});
      INSERT INTO g VALUES (${next++}, ${c}); INSERT INTO s VALUES (${next}, ${c})`;
      const grow = `INSERT INTO tree VALUES (${node}, ${node < 2 ? 'NULL' : node >> 1})`;
      const rare = [
        `DELETE FROM p WHERE id = ${p}`,
        `UPDATE p SET id = ${random(6) * 1000} WHERE id = ${p}`,
        `UPDATE c SET id = ${random(20) * 1000} WHERE id = ${c}`,
        `DELETE FROM tree WHERE id = ${node}`,
      ];
      return [insert, insert, grow, grow, rare[random(4)], rare[random(4)]][random(6)];
    },
    seed,
  );
  for (let round = 0; round < 2; round++) {
    await traffic.advance(200);
    await link.agent.kill();
    await traffic.advance(100);
    await link.agent.launch();
  }
  await traffic.advance(200);
  await traffic.stop();
  await link.expectEqual();
});

test.each([
  ['mirror', 'RENAME TABLE c TO d'],
  ['mirror', 'RENAME TABLE p TO q, c TO d, g TO h'],
  ['manual', 'RENAME TABLE p TO q'],
  ['manual', 'ALTER TABLE p RENAME COLUMN id TO pk'],
])('schema: %s follows a cascade that came before %s', async (schema, statement) => {
  await using link = await servers.link(FAMILY);
  // Then only the source tells of the foreign keys, and it knows only their present names.
  if (schema === 'manual') {
    await link.target.query(`CREATE TABLE c (p INT, n INT, v INT, PRIMARY KEY (p, n));
      CREATE TABLE g (p INT, n INT, m INT, PRIMARY KEY (p, n, m))`);
  }
  await link.start({ schema });
  await link.whileStopped(() => link.source.query(`DELETE FROM p WHERE id = 1; ${statement}`));
  await link.expectEqual(schema === 'manual' ? { tables: ['c', 'g'] } : {});
});
