import { afterAll, beforeAll, expect, test } from 'vitest';
import { Pool } from '../../../src/connectors/mysql/client/connection.ts';
import { MysqlCatalog } from '../../../src/connectors/mysql/schema/mysql-catalog.ts';
import { insertInBulk, takesBulkInserts } from '../../../src/connectors/mysql/sink/bulk-insert.ts';
import { Script } from '../../../src/connectors/mysql/sink/script.ts';
import { TableStatements } from '../../../src/connectors/mysql/sink/table-statements.ts';
import { isFault } from '../../../src/model/fault.ts';
import { isPackable, PackedRows } from '../../../src/model/packed-rows.ts';
import type { Row } from '../../../src/model/value.ts';
import { differences } from '../../support/compare.ts';
import { everyTypeTables } from '../../support/random-values.ts';
import { flavor, Server } from '../../support/server.ts';
import { Workbench } from './workbench.ts';

let server: Server;
beforeAll(async () => {
  server = await Server.start(['--default-time-zone=+05:45']);
});
afterAll(() => server.stop());

const NO_STAMPS = { stamp: { commitTime: null, appliedTime: null }, guardsByStamp: true };
const ROWS = 24;

/** Values that a server could take for others if they came as plain text. */
const TRAPS = [
  ['BIT(64)', '~0', '49'],
  ['YEAR', '0', '2000'],
  ["ENUM('2','1','x')", '1', '2'],
  ["SET('2','1')", '1', '0'],
  ['BIGINT UNSIGNED', '18446744073709551615', '9007199254740993'],
  ['DECIMAL(65,30)', `${'9'.repeat(35)}.${'0'.repeat(29)}1`, '0'],
  ['FLOAT', '-1e-60', '3.4028234663852886e38'],
  ['LONGBLOB', "REPEAT(x'FB', 70000)", "REPEAT('a', 251)"],
  ['JSON', `'"1"'`, `'{"a": [1.5, 18446744073709551615, null]}'`],
];

test('a bulk insert stores each value of every type and charset exactly, or refuses it', async () => {
  using source = await Workbench.open(server);
  using copy = await Workbench.open(server);
  const traps = {
    name: 'traps',
    createSql: `CREATE TABLE traps (id INT PRIMARY KEY, ${TRAPS.map(([type], at) => `c${at} ${type}`)})`,
    insertSql: () => `INSERT INTO traps VALUES ${[1, 2].map((id) => `(${id}, ${TRAPS.map((trap) => trap[id])})`)}`,
  };
  const tables = [traps, ...(await everyTypeTables(source.db, 1))];
  for (const side of [source, copy]) await side.db.query(tables.map(({ createSql }) => createSql).join(';'));
  const stop = new AbortController();
  const catalog = await new MysqlCatalog(new Pool(copy.db.address, 1, stop.signal)).describe();
  stop.abort();

  const kinds = new Set<string>();
  for (const { name, insertSql } of tables) {
    await source.db.query(insertSql(ROWS));
    const schema = catalog.get(name);
    const rows = await source.select(name, schema.columns);
    // Each column goes in by itself, so that a refused value hides no other. The rows' ids tell the columns apart.
    const statements = [];
    for (const [index, column] of [...schema.columns.entries()].slice(1)) {
      const shape = { ...schema, key: [0], copied: [0, index], routing: [] };
      const table = new TableStatements(shape, schema, NO_STAMPS, copy.connection.server);
      const insert = async (some: Row[]): Promise<Row[]> => {
        const packed = new PackedRows(shape.columns.length, 0);
        for (const row of some) packed.add(row.with(0, `${index * 100 + Number(row[0])}`));
        try {
          await insertInBulk(new Script(copy.connection), table, { shape, rows: packed, version: 1 });
          return some;
        } catch (error) {
          if (!isFault(error, 'row')) throw error;
          await copy.db.query(`DELETE FROM ${name} WHERE id IN (?)`, [some.map(([id]) => index * 100 + Number(id))]);
          const half = some.length >> 1;
          return half > 0 ? [...(await insert(some.slice(0, half))), ...(await insert(some.slice(half)))] : [];
        }
      };
      const own = rows.map((row) => row.map((value, at) => (at === 0 || at === index ? value : null)));
      const taken = takesBulkInserts(table) ? await insert(own.filter(isPackable)) : [];
      if (taken.some((row) => row[index] !== null)) kinds.add(column.kind);
      const ids = taken.map(([id]) => id);
      // The server would copy a label by its text, which cannot tell every two values apart.
      const exact = column.labels.length > 0 ? `CAST(${column.name} AS UNSIGNED)` : column.name;
      statements.push(`INSERT INTO ${name} (id, ${column.name})
        SELECT ${index * 100} + id, ${exact} FROM ${name} WHERE id IN (${[0, ...ids]})`);
    }
    await source.db.query(`${statements.join(';')}; DELETE FROM ${name} WHERE id < 100`);
  }
  expect(await differences(source.db, copy.db)).toEqual([]);
  const everyKind = 'binary bit date datetime decimal double enum float geometry integer set text time timestamp year';
  expect([...kinds].sort()).toEqual([...everyKind.split(' '), ...(flavor === 'mysql' ? ['json'] : [])].sort());
});
