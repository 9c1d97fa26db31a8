import { afterAll, beforeAll, expect, test } from 'vitest';
import { messageDecoder } from '../../../src/connectors/kafka/formats/decoder.ts';
import { Pool } from '../../../src/connectors/mysql/client/connection.ts';
import { MysqlCatalog } from '../../../src/connectors/mysql/schema/mysql-catalog.ts';
import { utf8Bytes } from '../../../src/model/value.ts';
import { flavor, Server } from '../../support/server.ts';
import { until } from '../../support/until.ts';

let server: Server;
const stop = new AbortController();
const catalogOf = (db, user = 'root') => new MysqlCatalog(new Pool({ ...db.address, user }, 2, stop.signal));

beforeAll(async () => {
  server = await Server.start(['--character-set-server=utf8mb4']);
});
afterAll(async () => {
  stop.abort();
  await server.stop();
});

test('describes one table alone, and keeps the others as they were', async () => {
  const db = await server.database();
  await db.query('CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE gone (id INT PRIMARY KEY)');
  const catalog = catalogOf(db);
  const { a } = Object.fromEntries(await catalog.describe());
  await db.query('ALTER TABLE a ADD v INT; DROP TABLE gone; CREATE TABLE `주문` (id INT PRIMARY KEY)');
  expect([...(await catalog.describe('주문')).keys()]).toEqual(['a', 'gone', '주문']);
  expect([...(await catalog.describe('gone')).keys()]).toEqual(['a', '주문']);
  expect(catalog.tables.get('a')).toBe(a);
  expect((await catalog.describe()).get('a').columns).toHaveLength(2);
});

test('describes each kind of column', async () => {
  const db = await server.database();
  await db.query(`CREATE TABLE \`주문\` (id INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, code CHAR(3) CHARSET utf8 NOT NULL,
    raw CHAR(3) CHARSET binary, body LONGBLOB, note TINYTEXT CHARSET utf32, price DECIMAL(7,2), ratio FLOAT(5,2),
    at DATETIME(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3), twice INT AS (price * 2) VIRTUAL, hidden BIT(3) INVISIBLE,
    place POINT, doc JSON, \`해\` YEAR)`);
  const { columns, primaryKey, transactional, unsupported } = (await catalogOf(db).describe()).get('주문');
  expect({ primaryKey, transactional, unsupported }).toEqual({
    primaryKey: ['id'],
    transactional: true,
    unsupported: null,
  });
  expect(columns).toMatchObject([
    { name: 'id', kind: 'integer', maxBytes: 0, scale: 0, nullable: false, optional: true },
    { kind: 'text', charset: 'utf8mb3', collation: 'utf8mb3_general_ci', maxBytes: 9, padded: true, optional: false },
    { kind: 'binary', charset: null, collation: null, maxBytes: 3, padded: true },
    { kind: 'binary', maxBytes: 2 ** 32 - 1, padded: false },
    { kind: 'text', charset: 'utf32', maxBytes: 255 },
    { kind: 'decimal', scale: 2, type: 'decimal(7,2)' },
    { kind: 'float', scale: 0 },
    { kind: 'datetime', scale: 3, generated: false, optional: true },
    { name: 'twice', generated: true },
    { name: 'hidden', kind: 'bit' },
    { kind: 'geometry', maxBytes: 0, charset: null },
    flavor === 'mysql' ? { kind: 'json', charset: null } : { kind: 'text', charset: 'utf8mb4' },
    { name: '해', kind: 'year' },
  ]);
});

test("gives the defaults that Debezium's messages show in place of NULL", async () => {
  const db = await server.database();
  await db.query(`CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 7, s VARCHAR(9) DEFAULT '없음', bare INT,
    bytes VARBINARY(4) DEFAULT 'ab', seen TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP)`);
  const schemas = await catalogOf(db).describe();
  const decoder = messageDecoder('debezium', (_, table) => schemas.get(table));
  const doubtsOf = (cells: object) => {
    const after = { id: 1, n: 8, s: 'x', bare: null, bytes: 'eHl6', seen: '2020-01-02T03:04:05Z', ...cells };
    const insert = { op: 'c', before: null, after, source: { db: db.name, table: 't', ts_ms: 1 } };
    return decoder.decode({ key: null, value: Buffer.from(JSON.stringify(insert)), timestamp: '1' }).changes[0].doubts;
  };
  expect([{}, { n: 7 }, { s: '없음' }, { bytes: 'YWI=' }].map(doubtsOf)).toEqual([
    [],
    ...['n', 's', 'bytes'].map((column) => [{ column, cause: 'has its default, which may stand for NULL' }]),
  ]);
});

test("labels are the stored bytes, also where the server prints '?'", async () => {
  const db = await server.database();
  await db.query(`CREATE TABLE t (a ENUM('🚀','😀','?','it''s','a\\\\b','x,y') COLLATE utf8mb4_bin NOT NULL,
    b SET('k','🚀') INVISIBLE, c ENUM('é','€') CHARSET latin1, d ENUM('a','Ω') CHARSET ucs2,
    e ENUM('🚀') CHARSET utf16, f ENUM(x'ff00fe','a') CHARSET binary, g SET('ソ') CHARSET sjis)`);
  const catalog = catalogOf(db);
  const labels = async () => (await catalog.describe()).get('t').columns.map((column) => column.labels);
  expect(await labels()).toEqual([
    ['🚀', '😀', '?', "it's", 'a\\b', 'x,y'].map(utf8Bytes),
    ['k', utf8Bytes('🚀')],
    ['\xe9', '\x80'],
    ['\0a', '\x03\xa9'],
    ['\xd8\x3d\xde\x80'],
    ['\xff\0\xfe', 'a'],
    ['\x83\x5c'],
  ]);
  await db.query("ALTER TABLE t MODIFY b SET('k','😀') INVISIBLE");
  expect((await labels())[1]).toEqual(['k', utf8Bytes('😀')]);
});

test('with only SELECT, a key whose labels MySQL hides is unsupported', async () => {
  const db = await server.database();
  await db.query(`CREATE TABLE keyed (e ENUM('🚀') PRIMARY KEY); CREATE TABLE plain (e ENUM('?') CHARSET latin1 PRIMARY KEY, v ENUM('🚀'));
    CREATE USER ${db.name}; GRANT SELECT ON ${db.name}.* TO ${db.name}`);
  const reasons = [...(await catalogOf(db, db.name).describe()).values()].map((table) => table.unsupported);
  expect(reasons).toEqual([flavor === 'mysql' ? expect.stringContaining('CREATE TEMPORARY TABLES') : null, null]);
});

test.each(['*', 'child'])('finds keys and foreign keys with only SELECT on %s', async (scope) => {
  const [db, other] = [await server.database(), await server.database()];
  await other.query('CREATE TABLE far (id INT PRIMARY KEY)');
  await db.query(`CREATE TABLE parent (a INT, b INT, PRIMARY KEY (b, a));
    CREATE TABLE child (id INT, x INT, y INT, f INT, s VARCHAR(20) COMMENT 'ON DELETE CASCADE', UNIQUE A (s(4), x), KEY (y),
      PRIMARY KEY (id), CONSTRAINT near FOREIGN KEY (y, x) REFERENCES parent (b, a) ON DELETE CASCADE,
      CONSTRAINT away FOREIGN KEY (f) REFERENCES ${other.name}.far (id) ON DELETE NO ACTION ON UPDATE SET NULL);
    CREATE USER ${db.name}; GRANT SELECT ON ${db.name}.${scope} TO ${db.name}`);
  const child = (await catalogOf(db, db.name).describe()).get('child');
  expect(child.uniqueKeys).toEqual([
    { name: 'PRIMARY', parts: [{ column: 'id', prefix: null }] },
    {
      name: 'A',
      parts: [
        { column: 's', prefix: 4 },
        { column: 'x', prefix: null },
      ],
    },
  ]);
  expect(child.foreignKeys).toEqual([
    {
      name: 'away',
      child: 'child',
      columns: ['f'],
      parent: `${other.name}.far`,
      parentColumns: ['id'],
      actsOnDelete: false,
      actsOnUpdate: true,
      nullsOnUpdate: true,
    },
    {
      name: 'near',
      child: 'child',
      columns: ['y', 'x'],
      parent: 'parent',
      parentColumns: ['b', 'a'],
      actsOnDelete: true,
      actsOnUpdate: false,
    },
  ]);
});

test('lists base tables only, and keeps the object of a table that has not changed', async () => {
  const db = await server.database('Cased');
  await (await server.database('cased')).query('CREATE TABLE t (elsewhere INT)');
  await db.query(`CREATE TABLE t (id INT); CREATE TABLE T (other INT) ENGINE=MyISAM; CREATE TABLE gone (id INT);
    CREATE TABLE _tandem_lease (id INT); CREATE VIEW v AS SELECT * FROM gone`);
  const catalog = catalogOf(db);
  const first = await catalog.describe();
  expect([...first.keys()]).toEqual(['T', 'gone', 't']);
  expect(first.get('T')).toMatchObject({ transactional: false, columns: [{ name: 'other' }], primaryKey: [] });
  await db.query('DROP TABLE gone; ALTER TABLE T ADD n INT; ALTER TABLE t FORCE');
  const second = await catalog.describe();
  expect([...second.keys()]).toEqual(['T', 't']);
  expect(second.get('t')).toBe(first.get('t'));
  expect(second.get('t').columns).toMatchObject([{ name: 'id' }]);
  expect(second.get('T').columns).toHaveLength(2);
  expect(catalog.tables).toBe(second);
});

test('a table that is altered and swapped meanwhile is never missing or half described', async () => {
  const db = await server.database();
  await db.query('CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE s (id INT PRIMARY KEY); CREATE TABLE s2 LIKE s');
  const catalog = catalogOf(db);
  await catalog.describe();
  let altering = true;
  const alterations = (async () => {
    for (let round = 0; round < 20; round++) {
      await db.query(`ALTER TABLE t ADD c${round} INT, ADD UNIQUE (c${round}); RENAME TABLE s TO x, s2 TO s, x TO s2`);
    }
    altering = false;
  })();
  while (altering) {
    const tables = await catalog.describe().catch((error) => expect(error.code).toBe('schema_unsteady') && null);
    if (!tables) continue;
    expect(tables.get('t').uniqueKeys).toHaveLength(tables.get('t').columns.length);
    expect(tables.get('s')).toMatchObject({ primaryKey: ['id'], unsupported: null });
  }
  await alterations;
  expect((await catalog.describe()).get('t').columns).toHaveLength(21);
});

test('a table that DDL keeps locked is never left out', async () => {
  const db = await server.database();
  using reading = await db.session();
  await db.query('CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)');
  await reading.query('BEGIN; SELECT * FROM b');
  // It locks a, then waits for b.
  const dropping = db.query('DROP TABLE a, b');
  await until('the DROP to wait', () =>
    reading.value("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'"),
  );
  const impatient = new MysqlCatalog(new Pool(db.address, 1, stop.signal, { setup: ['SET lock_wait_timeout = 1'] }));
  const outcome = await impatient.describe().then(
    (tables) => [...tables.keys()],
    (error) => error.kind,
  );
  // MySQL answers from its dictionary, with no lock.
  expect(outcome).toEqual(flavor === 'mysql' ? ['a', 'b'] : 'transient');
  await reading.query('COMMIT');
  await dropping;
});

test('tells whether a table has rows, and whether columns identify them', async () => {
  const db = await server.database();
  await db.query('CREATE TABLE t (a INT, b VARCHAR(9), c INT)');
  const catalog = catalogOf(db);
  expect([await catalog.hasRows('t'), await catalog.identifiesRows('t', ['a'])]).toEqual([false, true]);
  await db.query("INSERT INTO t VALUES (1,'x',NULL), (1,'y',2), (2,'X',3); ANALYZE TABLE t");
  expect(await catalog.hasRows('t')).toBe(true);
  const answers = await Promise.all([['a'], ['b'], ['c'], ['a', 'b']].map((key) => catalog.identifiesRows('t', key)));
  expect(answers).toEqual([false, false, false, true]);
  expect((await catalog.estimateRows()).get('t')).toBe(3);
});

if (flavor === 'mariadb') {
  test("MariaDB's own types, sequences and system-versioned tables", async () => {
    const db = await server.database();
    await db.query(`CREATE TABLE t (u UUID, a INET6, b INET4); CREATE SEQUENCE s;
      CREATE TABLE h (id INT PRIMARY KEY) WITH SYSTEM VERSIONING`);
    const tables = await catalogOf(db).describe();
    expect([...tables.keys()]).toEqual(['h', 't']);
    expect(tables.get('h').unsupported).toContain('system-versioned');
    expect(tables.get('t').columns).toMatchObject(
      [16, 16, 4].map((maxBytes) => ({ kind: 'binary', padded: true, maxBytes })),
    );
  });
} else {
  test("MySQL's hidden primary keys and unique expressions", async () => {
    const db = await server.database();
    await db.query(`SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (a INT, UNIQUE e ((a + 1)));
      SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF`);
    expect((await catalogOf(db).describe()).get('t')).toMatchObject({
      primaryKey: ['my_row_id'],
      columns: [{ name: 'my_row_id' }, { name: 'a' }],
      uniqueKeys: [{ name: 'PRIMARY' }, { name: 'e', parts: [{ column: null }] }],
    });
  });
}
