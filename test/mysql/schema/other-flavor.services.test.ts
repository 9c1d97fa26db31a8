import { afterAll, beforeAll, expect, test } from 'vitest';
import { ensureDatabase } from '../../../src/mysql/schema/ensure-database.ts';
import type { Database } from '../../support/database.ts';
import { Server } from '../../support/server.ts';
import { definition, editorFor, foreignKeys, logged } from './editing.ts';

const stop = new AbortController();
let mysql: Server;
let mariadb: Server;

beforeAll(async () => {
  [mysql, mariadb] = await Promise.all([
    Server.start(['--character-set-server=utf8mb4'], 'mysql'),
    Server.start([], 'mariadb'),
  ]);
});
afterAll(async () => {
  stop.abort();
  await Promise.all([mysql.stop(), mariadb.stop()]);
});

async function pair(from: Server, to: Server) {
  const source = await from.database();
  await ensureDatabase(source.address, { ...source.address, port: to.port }, stop.signal);
  const target = await to.session(source.name);
  return { source, target, editor: editorFor(source, target, stop.signal) };
}

async function collations(db: Database, table: string) {
  const rows = await db.rows('SHOW FULL COLUMNS FROM ??', [table]);
  return Object.fromEntries(
    rows.filter(([, , collation]) => collation).map(([name, , collation]) => [name, collation]),
  );
}

test('from MySQL to MariaDB', async () => {
  const { source, target, editor } = await pair(mysql, mariadb);
  await source.query(`CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, name VARCHAR(9), exact TEXT COLLATE utf8mb4_0900_bin,
      old CHAR(3) CHARSET utf8mb3, doc JSON DEFAULT (JSON_ARRAY()), place POINT NOT NULL SRID 4326, shapes GEOMCOLLECTION,
      hidden INT INVISIBLE, needed INT NOT NULL INVISIBLE, twice INT AS (hidden * 2) STORED NOT NULL,
      e ENUM('a','🚀') DEFAULT '🚀', b BINARY(2) DEFAULT x'ff00', KEY (name) INVISIBLE, SPATIAL KEY (place),
      CHECK (hidden > 0) NOT ENFORCED, CHECK (name COLLATE utf8mb4_0900_as_cs <> 'x')) COMPRESSION 'zlib';
    CREATE TABLE c (id INT PRIMARY KEY, k VARCHAR(9), FOREIGN KEY (k) REFERENCES t (k) ON DELETE RESTRICT);
    CREATE TABLE p (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2`);
  for (const table of ['t', 'c', 'p']) await editor.create(table, null);
  expect(await collations(target, 't')).toMatchObject({
    k: 'utf8mb4_nopad_bin',
    name: 'utf8mb4_uca1400_nopad_ai_ci',
    exact: 'utf8mb4_nopad_bin',
    old: 'utf8mb3_general_ci',
  });
  await target.query(`INSERT INTO t (k, place, hidden, needed) VALUES ('a', POINT(1, 1), 0, 1), ('a ', POINT(1, 1), 0, 1);
    INSERT INTO c VALUES (1, 'a')`);
  expect(await target.rows("SELECT e, HEX(b), doc FROM t WHERE k = 'a'")).toEqual([['🚀', 'FF00', '[]']]);
  expect(await foreignKeys(target)).toHaveLength(1);
  expect(await definition(target, 'p')).toContain('PARTITIONS 2');
  for (const table of ['t', 'c']) await editor.rebuild(table, null);
  expect(await target.rows('SELECT (SELECT COUNT(*) FROM t), COUNT(*) FROM c')).toEqual([[2, 1]]);
});

test('from MariaDB to MySQL', async () => {
  const { source, target, editor } = await pair(mariadb, mysql);
  const table = `(k VARCHAR(9) COLLATE utf8mb4_uca1400_nopad_ai_ci PRIMARY KEY, u VARCHAR(9) COLLATE utf8mb4_uca1400_ai_ci UNIQUE,
    name VARCHAR(9) COLLATE utf8mb4_uca1400_as_cs, plain VARCHAR(9) DEFAULT 'x🚀', doc JSON, id UUID DEFAULT UUID(), ip INET6, note TEXT DEFAULT 'n',
    packed BLOB COMPRESSED, day DATE DEFAULT CURDATE(), at DATETIME(3) DEFAULT NOW(3) ON UPDATE NOW(3), n INT DEFAULT -1 INVISIBLE,
    b BINARY(2) DEFAULT x'ff00', y YEAR, place POINT REF_SYSTEM_ID=4326, KEY (name) IGNORED, CHECK (n < 5))`;
  await source.query(
    `CREATE TABLE t ${table} PAGE_COMPRESSED=1; CREATE TABLE a ${table} ENGINE=Aria ROW_FORMAT=PAGE TRANSACTIONAL=1`,
  );
  for (const name of ['t', 'a']) await editor.create(name, null);
  expect(await collations(target, 't')).toMatchObject({
    k: 'utf8mb4_0900_bin',
    u: 'utf8mb4_bin',
    name: 'utf8mb4_0900_as_cs',
    plain: 'utf8mb4_general_ci',
  });
  await target.query(`INSERT INTO a (k, doc, id) VALUES ('a', '{"b":1,  "a":2}', 'x')`);
  expect(await target.rows('SELECT doc, LENGTH(id), note, plain, n, HEX(b), day = CURDATE() FROM a')).toEqual([
    ['{"b":1,  "a":2}', 16, 'n', 'x🚀', -1, 'FF00', 1],
  ]);
});

test('what has no equivalent is refused by name', async () => {
  const [forth, back] = [await pair(mysql, mariadb), await pair(mariadb, mysql)];
  await forth.source.query('CREATE TABLE f (a INT, UNIQUE ((a + 1))); CREATE TABLE g (a TEXT CHARSET gb18030)');
  await back.source.query('CREATE TABLE n (a VARCHAR(9) COLLATE latin1_nopad_bin PRIMARY KEY)');
  await expect(forth.editor.create('f', null)).rejects.toMatchObject({
    code: 'table_not_created',
    message: expect.stringContaining('table f'),
  });
  await expect(forth.editor.create('g', null)).rejects.toThrow(/table g.*gb18030/);
  await expect(back.editor.create('n', null)).rejects.toThrow(/table n.*latin1_nopad_bin/);
});

test('replayed statements are translated too', async () => {
  const forth = await pair(mysql, mariadb);
  await forth.editor.replay(logged(forth.source, 'CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, v VARCHAR(9))'));
  await forth.editor.replay(
    logged(forth.source, 'ALTER TABLE t ADD w TEXT CHARSET utf8mb4 AFTER k, ADD p POINT SRID 0'),
  );
  expect(await collations(forth.target, 't')).toEqual({
    k: 'utf8mb4_nopad_bin',
    v: 'utf8mb4_uca1400_nopad_ai_ci',
    w: 'utf8mb4_nopad_bin',
  });

  const back = await pair(mariadb, mysql);
  const sqlMode = (1n << 21n) | (1n << 28n) | (1n << 30n);
  await back.editor.replay(
    logged(back.source, 'CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, json JSON) CHARSET utf8mb4', { sqlMode }),
  );
  await back.editor.replay(logged(back.source, "ALTER TABLE t ADD (j JSON, charset TEXT DEFAULT 'x')", { sqlMode }));
  expect(await collations(back.target, 't')).toEqual({
    k: 'utf8mb4_general_ci',
    json: 'utf8mb4_bin',
    j: 'utf8mb4_bin',
    charset: 'utf8mb4_general_ci',
  });
});
