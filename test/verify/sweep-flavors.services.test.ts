import { expect, test } from 'vitest';
import { RANDOM_SESSION } from '../support/random-values.ts';
import { Server } from '../support/server.ts';
import { seeded } from '../support/traffic.ts';
import { counts, sweep } from './sweep-in-process.ts';

test('MySQL and MariaDB give equal rows equal sums, with doubles of every size', async () => {
  await using mysql = await Server.start([], 'mysql');
  await using mariadb = await Server.start([], 'mariadb');
  const [source, target] = [await mysql.database(), await mariadb.database()];
  const random = seeded(1);
  const doubles = Array.from({ length: 45 }, (_, at) => at - 22).flatMap((power) =>
    ['1', '-1.5', '-1.2345678901234567', `${random(9) + 1}.${random(1e8)}${random(1e8)}`].map(
      (digits) => `${digits}e${power}`,
    ),
  );
  const rows = [...doubles, '0e0', '5e-324', '-1.7976931348623157e308'].map(
    (double, id) => `(${id}, ${double}, IF(ABS(${double}) < 1e30, ${double}, 0), '한글 ', ${id % 3}, 'a,b', 5, 2020,
      '2020-01-02 03:04:05.6', '-01:02:03', 1.5, x'00ff', ST_GeomFromText('POINT(1 2)'), '{"a": [1, null]}')`,
  );
  for (const db of [source, target]) {
    await db.query(`${RANDOM_SESSION}; CREATE TABLE t (id INT PRIMARY KEY, d DOUBLE, f FLOAT, s VARCHAR(9) CHARSET utf8mb4,
      e ENUM('x','y'), l SET('a','b'), b BIT(9), y YEAR, ts TIMESTAMP(3) NULL, tm TIME, n DECIMAL(5,2), bytes BINARY(3),
      g GEOMETRY, j JSON); INSERT INTO t VALUES ${rows}`);
  }
  expect(await sweep(source, target)).toMatchObject({ equal: true, rows: rows.length, listed: [] });
  await target.query(
    `UPDATE t SET d = d * 1.0000000000000002e0 WHERE id = 2; UPDATE t SET j = '{"a": [1]}' WHERE id = 3`,
  );
  expect(counts((await sweep(source, target)).tables.t)).toEqual({ different: 2 });
});
