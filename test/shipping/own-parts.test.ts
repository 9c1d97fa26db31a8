import { expect, test } from 'vitest';
import { baseTables } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { Rig } from './rig.ts';

const servers = useServers();

test('a site keeps its own columns when the feed sends a table anew, or no longer has it', async () => {
  const table = (name: string) =>
    `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT); INSERT INTO ${name} VALUES (1, 1), (2, 2);`;
  await using rig = new Rig(await servers.link(['t_swapped', 't_gone', 't_plain'].map(table).join('')));
  const { source, target } = rig;
  await rig.serve({ tables: ['t*'] });
  await rig.receive({ schema: 'mirror' });
  await rig.expectEqual();
  for (const name of ['t_swapped', 't_gone'])
    await target.query(`ALTER TABLE ${name} ADD note INT; UPDATE ${name} SET note = id * 10`);
  await source.query(`CREATE TABLE ghost (id INT PRIMARY KEY, w BIGINT); INSERT INTO ghost VALUES (2, 20), (3, 30);
    RENAME TABLE t_swapped TO old, ghost TO t_swapped, t_gone TO away, t_plain TO far`);
  await rig.expectEqual({ tables: ['t_swapped'] });
  expect(await target.rows('SELECT * FROM t_swapped ORDER BY id')).toEqual([
    [2, 20, 20],
    [3, 30, null],
  ]);
  expect((await baseTables(target)).sort()).toEqual(['_tandem_kept_t_gone_1', 't_swapped']);
  expect(await target.rows('SELECT note FROM _tandem_kept_t_gone_1 ORDER BY id')).toEqual([[10], [20]]);
  expect((await rig.site.status()).notices).toMatchObject([{ code: 'table_kept_aside' }]);
});
