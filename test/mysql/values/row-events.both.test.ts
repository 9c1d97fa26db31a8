import { afterAll, beforeAll, expect, test } from 'vitest';
import { ByteReader } from '../../../src/connectors/mysql/binlog/cells/byte-reader.ts';
import { decodeRows } from '../../../src/connectors/mysql/binlog/row-decoder.ts';
import { parseTableMap, peekTableMap } from '../../../src/connectors/mysql/binlog/table-map.ts';
import { isFault } from '../../../src/model/fault.ts';
import { rowBytes } from '../../../src/model/value.ts';
import { Dice, everyTypeTables } from '../../support/random-values.ts';
import { flavor, Server } from '../../support/server.ts';
import { Workbench } from './workbench.ts';

let server: Server;
beforeAll(async () => {
  server = await Server.start();
});
afterAll(() => server.stop());

const images = (changes) => changes.map(({ whole, before, after }) => ({ whole, before, after }));
const absent = undefined;

test('a column that the log leaves out is undefined, and never NULL', async () => {
  using bench = await Workbench.open(server);
  await bench.db.query('CREATE TABLE t (a INT, id INT PRIMARY KEY DEFAULT 7, b TEXT, c INT)');
  const minimal = await bench.changes(`SET binlog_row_image = MINIMAL; INSERT INTO t (id, c) VALUES (1, NULL);
    UPDATE t SET b = 'x', a = NULL; DELETE FROM t; INSERT INTO t VALUES ()`);
  expect(images(minimal.slice(0, 3))).toStrictEqual([
    { whole: false, before: null, after: [absent, '1', absent, null] },
    { whole: false, before: [absent, '1', absent, absent], after: [null, absent, 'x', absent] },
    { whole: false, before: [absent, '1', absent, absent], after: null },
  ]);
  expect(minimal).toHaveLength(4);
  expect(minimal[3].after).not.toContain(null);
  expect(images(await bench.changes('SET binlog_row_image = NOBLOB; UPDATE t SET c = 3'))).toStrictEqual([
    { whole: false, before: [null, '7', absent, null], after: [null, '7', absent, '3'] },
  ]);
});

test('generated, invisible and indexed expressions leave the other columns in their places', async () => {
  using bench = await Workbench.open(server);
  const hidden = flavor === 'mysql' ? "INDEX ((a + 1)), INDEX ((CAST(j->'$' AS UNSIGNED ARRAY)))" : 'UNIQUE (t)';
  // MySQL adds the partition to the head of each rows event.
  const partitions = flavor === 'mysql' ? 'PARTITION BY KEY (a) PARTITIONS 2' : '';
  await bench.db.query(
    `CREATE TABLE \`주 문\` (t TEXT, v INT AS (a * 2) VIRTUAL, s INT AS (a * 3) STORED, a INT, j JSON,
    \`값\` VARCHAR(9), PRIMARY KEY (\`값\`(3), a), ${hidden}) ${partitions}`,
  );
  const events = await bench.logged(
    "INSERT INTO `주 문` (t, a, j, `값`) VALUES ('t', 1, '[1]', 'k'); UPDATE `주 문` SET a = 2",
  );
  expect(peekTableMap(events[0].mapBody)).toMatchObject({ database: bench.db.name, table: '주 문' });
  const [insert, update] = bench.decode(events);
  expect(insert.shape.primaryKey).toEqual(['값', 'a']);
  expect(update.whole).toBe(true);
  expect(update.before.slice(0, 6)).toEqual(['t', '2', '3', '1', '[1]', 'k']);
  expect(update.after.slice(0, 6)).toEqual(['t', '4', '6', '2', '[1]', 'k']);
});

test('an update names its changed cells, and gives any one cell, without decoding its rows', async () => {
  using bench = await Workbench.open(server);
  await bench.db.query(`CREATE TABLE t (id INT, a VARCHAR(9), b MEDIUMTEXT, c DECIMAL(20,4), d TEXT, e DATETIME(3), f BIT(9));
    INSERT INTO t VALUES (1, NULL, REPEAT('b', 70000), 1.5, REPEAT('d', 99), '2020-01-02', 3)`);
  const changes = await bench.changes(`UPDATE t SET a = ''; UPDATE t SET d = CONCAT(LEFT(d, 98), 'x'), f = 259;
    UPDATE t SET b = NULL, e = '2020-01-02 00:00:00.001'; DELETE FROM t`);
  expect(changes.map(({ encoded }) => encoded.changed)).toEqual([[1], [4, 6], [2, 5], undefined]);
  expect(changes.map(({ encoded }) => encoded.pick([6, 1, 5, 3]))).toEqual([
    ['3', '', '2020-01-02 00:00:00.000', '1.5000'],
    ['259', '', '2020-01-02 00:00:00.000', '1.5000'],
    ['259', '', '2020-01-02 00:00:00.001', '1.5000'],
    ['259', '', '2020-01-02 00:00:00.001', '1.5000'],
  ]);
});

test('a table of hundreds of columns is read', async () => {
  using bench = await Workbench.open(server);
  const values = Array.from({ length: 600 }, (_, index) => (index % 7 === 0 ? null : index % 2 ? '200' : '-56'));
  await bench.db.query(
    `CREATE TABLE t (${values.map((_, index) => `c${index} TINYINT ${index % 2 ? 'UNSIGNED' : ''}`)})`,
  );
  const [{ after }] = await bench.changes(`INSERT INTO t VALUES (${values.map(String)})`);
  expect(after).toEqual(values);
});

test('a change with no column names, or an unknown collation, is a gap with its cure', async () => {
  using bench = await Workbench.open(server);
  await bench.db.query('CREATE TABLE t (a TEXT)');
  const [{ mapBody }] = await bench.logged("INSERT INTO t VALUES ('a')");
  expect(() => parseTableMap(mapBody, 't', { ...bench.dialect, charsetOf: () => undefined })).toThrow(
    expect.objectContaining({ kind: 'gap', code: 'collation_unknown' }),
  );
  const bare = await bench.logged(
    "SET GLOBAL binlog_row_metadata = MINIMAL; INSERT INTO t VALUES ('a'); SET GLOBAL binlog_row_metadata = FULL",
  );
  expect(peekTableMap(bare[0].mapBody).table).toBe('t');
  expect(() => bench.decode(bare)).toThrow(
    expect.objectContaining({ kind: 'gap', next: expect.stringContaining('binlog_row_metadata = FULL') }),
  );
});

const COMPRESS = 'SET GLOBAL log_bin_compress_min_len = 10, GLOBAL log_bin_compress =';

test('damaged events give a gap and no rows, or else rows of the right form', async () => {
  using bench = await Workbench.open(server);
  const tables = (await everyTypeTables(bench.db, 5)).slice(0, 5);
  await bench.db.query(tables.map(({ createSql }) => createSql).join(';'));
  const writes = () => tables.map(({ insertSql, updateSql }) => `${insertSql(2)}; ${updateSql(1)}`).join(';');
  const events = await bench.logged(writes());
  const unusual =
    flavor === 'mariadb'
      ? `${COMPRESS} ON; ${writes()}; ${COMPRESS} OFF`
      : `CREATE TABLE j (d JSON); INSERT INTO j VALUES (JSON_OBJECT('a', JSON_ARRAY(1, 2.5, REPEAT('x', 200))));
        SET binlog_row_value_options = PARTIAL_JSON; UPDATE j SET d = JSON_REMOVE(JSON_SET(d, '$.a[0]', 'b'), '$.a[1]')`;
  events.push(...(await bench.logged(unusual)));

  const dice = new Dice(9);
  function damaged(bytes: Buffer): Buffer {
    if (dice.below(4) === 0) return bytes.subarray(0, dice.below(bytes.length));
    const copy = Buffer.from(bytes);
    for (let hits = 1 + dice.below(3); hits > 0; hits--)
      dice.bytes(dice.pick([1, 1, 4])).copy(copy, dice.below(copy.length));
    return copy;
  }

  const maps = events.map(({ mapBody }) => parseTableMap(mapBody, 't', bench.dialect));
  let gaps = 0;
  for (let round = 0; round < 8000; round++) {
    const index = dice.below(events.length);
    const { type, body, mapBody } = events[index];
    const [out, cells] = [[], []];
    try {
      const map = round % 4 === 0 ? parseTableMap(damaged(mapBody), 't', bench.dialect) : maps[index];
      decodeRows(map, type, new ByteReader(round % 4 === 0 ? body : damaged(body)), 0, out, round % 3 === 0);
      // A malformed cell shows when it is read.
      for (const change of out.splice(0))
        cells.push(
          ...(change.encoded?.pick([...change.shape.columns.keys()]) ?? []),
          ...(change.before ?? []),
          ...(change.after ?? []),
        );
    } catch (error) {
      if (!isFault(error, 'gap') || out.length > 0) throw error;
      gaps++;
    }
    const odd = cells.filter((cell) => /undefined|NaN|Infinity/.test(cell ?? ''));
    if (odd.length > 0) throw new Error(`round ${round} gave ${odd}`);
  }
  expect(gaps).toBeGreaterThan(3000);
});

test('an event that is cut short in a row gives no rows at all', async () => {
  using bench = await Workbench.open(server);
  await bench.db.query('CREATE TABLE t (a INT, b TEXT)');
  const [event] = await bench.logged("INSERT INTO t VALUES (1, 'one'), (2, 'two')");
  const map = parseTableMap(event.mapBody, 't', bench.dialect);
  const out = bench.decode([event]);
  for (let cut = 1; cut < 10; cut++) {
    expect(() => decodeRows(map, event.type, new ByteReader(event.body.subarray(0, -cut)), 0, out)).toThrow(
      'table t that cannot be read',
    );
  }
  expect(out).toHaveLength(2);
});

// MySQL has neither compressed rows events nor a way to make columns in the old formats.
if (flavor === 'mariadb') {
  test('compressed events and cells are unpacked, and counted at their full size', async () => {
    using bench = await Workbench.open(server);
    await bench.db.query('CREATE TABLE t (a MEDIUMTEXT, b MEDIUMTEXT COMPRESSED)');
    const events = await bench.logged(`${COMPRESS} ON; INSERT INTO t VALUES (REPEAT('a', 70000), REPEAT('b', 70000));
      SET column_compression_zlib_wrap = ON; UPDATE t SET b = REPEAT('c', 300); DELETE FROM t; ${COMPRESS} OFF`);
    expect(events.map(({ type }) => type)).toEqual([166, 167, 168]);
    const [first, second] = ['b'.repeat(70000), 'c'.repeat(300)].map((text) => ['a'.repeat(70000), text]);
    expect(images(bench.decode(events))).toEqual([
      { whole: true, before: null, after: first },
      { whole: true, before: first, after: second },
      { whole: true, before: second, after: null },
    ]);
    const map = parseTableMap(events[0].mapBody, 't', bench.dialect);
    expect(decodeRows(map, 166, new ByteReader(events[0].body), 0, [])).toBeGreaterThanOrEqual(rowBytes(first));
  });

  test("old time formats are refused from MariaDB, which hides their fractions, and read from MySQL's", async () => {
    using bench = await Workbench.open(server);
    await bench.db.query(`SET GLOBAL mysql56_temporal_format = OFF; CREATE TABLE t (a TIME, b DATETIME, c TIMESTAMP NULL);
      SET GLOBAL mysql56_temporal_format = ON`);
    const rows = [
      ['-838:59:59', '9999-12-31 23:59:59', '2038-01-19 03:14:07'],
      ['00:00:01', '0000-00-00 00:00:00', '0000-00-00 00:00:00'],
    ];
    const events = await bench.logged(`INSERT INTO t VALUES ${rows.map((row) => `('${row.join("','")}')`)}`);
    expect(() => bench.decode(events)).toThrow(expect.objectContaining({ kind: 'gap', code: 'old_temporal_format' }));
    bench.dialect = { ...bench.dialect, flavor: 'mysql' };
    expect(bench.decode(events).map(({ after }) => after)).toEqual(rows);
  });
}
