import { afterAll, beforeAll, expect, test } from 'vitest';
import { Link } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { statementsIn } from './advice.ts';

const servers: Record<string, Server> = {};
beforeAll(async () => {
  [servers.mysql, servers.mariadb] = await Promise.all([Server.start([], 'mysql'), Server.start([], 'mariadb')]);
});
afterAll(() => Promise.all(Object.values(servers).map((server) => server.stop())));

const SHAPES = "ST_GeomFromText('GEOMETRYCOLLECTION(POINT(1 2))')";

test.each([
  {
    from: 'mysql',
    to: 'mariadb',
    columns: [
      'JSON',
      'VARCHAR(9) COLLATE utf8mb4_0900_as_cs',
      'TEXT CHARSET utf8mb4',
      'GEOMETRYCOLLECTION',
      'TINYINT(1)',
      'YEAR',
    ],
    values: [`'{"a": [1, "한"]}'`, "'Aa'", "'😀'", SHAPES, 1, 2020],
  },
  {
    from: 'mariadb',
    to: 'mysql',
    columns: [
      'JSON',
      'UUID',
      'INET6',
      'INET4',
      'TEXT COMPRESSED',
      'CHAR(9) COLLATE utf8mb4_uca1400_ai_ci',
      'GEOMETRYCOLLECTION',
    ],
    values: [`'{"a":1}'`, 'UUID()', "'::1'", "'10.0.0.1'", "'x'", "'Aa'", SHAPES],
  },
])(
  'from $from to $to, mapped types are no drift, and the ALTER for them runs',
  async ({ from, to, columns, values }) => {
    await using link = new Link(await servers[from].database(), await servers[to].database());
    const { source, target } = link;
    const definitions = (prefix: string) => columns.map((type, at) => `${prefix}${at} ${type}`);
    await source.query(`CREATE TABLE t (id INT PRIMARY KEY, ${definitions('a')}); INSERT INTO t VALUES (1, ${values})`);
    await link.start();
    const { agent } = link;
    expect((await agent.status()).tables[0].drift).toEqual([]);

    await source.query(
      `ALTER TABLE t ADD (${definitions('b')}); UPDATE t SET ${columns.map((_, at) => `b${at} = a${at}`)}`,
    );
    const { code, stdout } = await agent.cli('verify');
    expect(code).toBe(1);
    await target.query(statementsIn(stdout)[0]);
    expect((await agent.cli('verify')).code).toBe(0);
    expect((await agent.status()).tables[0].drift).toEqual([]);
    // Only MySQL can spell the types inside a JSON value, so those columns are compared as text.
    const names = ['a', 'b'].flatMap((prefix) => columns.map((_, at) => `${prefix}${at}`).slice(1));
    await link.expectEqual({ columns: ['id', ...names] });
    const documents = 'SELECT CAST(a0 AS CHAR), CAST(b0 AS CHAR) FROM t';
    expect(await target.rows(documents)).toEqual(await source.rows(documents));
  },
);
