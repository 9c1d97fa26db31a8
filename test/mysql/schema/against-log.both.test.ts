import { afterAll, beforeAll, expect, test } from 'vitest';
import { everyTypeTables } from '../../support/random-values.ts';
import { flavor, Server } from '../../support/server.ts';
import { Reader } from '../binlog/reader.ts';
import { definition, editorFor, objects } from './editing.ts';

const stop = new AbortController();
let server: Server;

beforeAll(async () => {
  server = await Server.start(['--character-set-server=utf8mb4']);
});
afterAll(async () => {
  stop.abort();
  await server.stop();
});

test('the catalog and the log agree on every column, and create reproduces each', async () => {
  const [source, target] = [await server.database(), await server.database()];
  await everyTypeTables(source, 1);
  await source.query(`CREATE TABLE odd (id INT PRIMARY KEY, a ENUM(x'ff00','b') CHARSET binary, b SET('🚀') CHARSET utf32, c CHAR(255),
    d CHAR(0), e VARBINARY(0), f TINYTEXT CHARSET ucs2 ${flavor === 'mariadb' ? ', g VARCHAR(9) COMPRESSED, h TEXT COMPRESSED' : ''})`);
  await using reader = await Reader.start(source.address);
  const tables = await reader.catalog.describe();
  await source.query("SET sql_mode = ''");
  for (const table of tables.keys()) await source.query('INSERT INTO ?? () VALUES ()', [table]);
  const shapes = (await reader.batches()).flatMap(({ changes }) => changes.map(({ shape }) => shape));
  expect(shapes).toHaveLength(tables.size);
  const editor = editorFor(source, target, stop.signal);
  for (const { name, columns } of shapes) {
    expect(tables.get(name).columns).toMatchObject(columns);
    await editor.create(name, null);
  }
  await using copy = new Reader(target.address);
  const placeless = (schemas) => [...schemas.values()].map(({ server: _, ...schema }) => schema);
  expect(placeless(await copy.catalog.describe())).toEqual(placeless(tables));
});

test('statements as the server logs them leave the same tables when replayed', async () => {
  const [source, target] = [await server.database(), await server.database()];
  const editor = editorFor(source, target, stop.signal);
  await using reader = await Reader.start(source.address);
  const own = {
    mariadb: `CREATE OR REPLACE TABLE r (id INT); CREATE OR REPLACE TABLE r (n INT) SELECT 1 AS n LIMIT 0;
      SET STATEMENT lock_wait_timeout = 5 FOR ALTER ONLINE TABLE r WAIT 3 ADD COLUMN IF NOT EXISTS m INT;
      ALTER IGNORE TABLE r ADD UNIQUE (m); CREATE OR REPLACE INDEX i ON r (n); ALTER TABLE p CONVERT PARTITION b TO TABLE loose`,
    mysql:
      'CREATE TABLE r (n INT, KEY f ((n + 1)) INVISIBLE); ALTER TABLE r ADD m INT, ALGORITHM = COPY, ALTER INDEX f VISIBLE',
  };
  await source.query(`CREATE TABLE t (id INT PRIMARY KEY /* ), */, s VARCHAR(9) DEFAULT '--' -- ,
      ) /*!99999 nonsense */ COMMENT '/*';
    CREATE TABLE selected AS SELECT * FROM t;
    CREATE TABLE p (id INT) PARTITION BY LIST (id) (PARTITION a VALUES IN (1), PARTITION b VALUES IN (2), PARTITION c VALUES IN (3), PARTITION d VALUES IN (4));
    ALTER TABLE p DROP PARTITION c, d; CREATE TABLE swap (id INT); ALTER TABLE p EXCHANGE PARTITION a WITH TABLE swap;
    SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'; CREATE TABLE "odd ""name" ("select" CHAR(1) DEFAULT '\\'); SET sql_mode = '';
    CREATE TEMPORARY TABLE scratch (id INT); CREATE TABLE shaped LIKE scratch; CREATE TABLE gone (id INT); DROP TABLE scratch, gone;
    ALTER TABLE t CONVERT TO CHARACTER SET latin1; ALTER TABLE t CHANGE s text TEXT FIRST, RENAME u; TRUNCATE u;
    CREATE INDEX k ON u (text(3)); DROP INDEX k ON u; ${own[flavor]}`);
  for (const { schemaChange } of await reader.batches()) if (schemaChange) await editor.replay(schemaChange);
  expect(await objects(target)).toEqual(await objects(source));
  for (const table of await objects(source))
    expect(await definition(target, table)).toBe(await definition(source, table));
});
