import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';
import { everyTypeTables, RANDOM_SESSION } from '../support/random-values.ts';
import { flavor } from '../support/server.ts';

const servers = useServers();
const seeds = process.env.SEED ? [Number(process.env.SEED)] : flavor === 'mysql' ? [1] : [1, 2];

test.each(seeds)(
  'random values of every type and charset arrive exactly, by snapshot, stream and refresh (seed %i)',
  async (seed) => {
    await using link = await servers.link(RANDOM_SESSION);
    const { source, target } = link;
    const tables = await everyTypeTables(source, seed);
    const expectIdentical = async () => {
      await link.expectEqual();
      for (const { name } of tables) {
        const checksum = async (db) => (await db.rows(`CHECKSUM TABLE ${name} EXTENDED`))[0][1];
        // MySQL's checksum of a JSON column depends on how the document is laid out, which is no part of its value.
        if (name !== 'specials') expect(await checksum(target), name).toBe(await checksum(source));
      }
    };
    for (const table of tables) await source.query(`${table.createSql}; ${table.insertSql(20)}`);
    await link.start();
    await expectIdentical();

    for (const table of tables) {
      await source.query(
        [table.insertSql(20), table.updateSql(3), table.updateSql(25), `DELETE FROM ${table.name} WHERE id = 7`].join(
          ';',
        ),
      );
    }
    await expectIdentical();

    for (const { name } of tables) await target.query(`TRUNCATE ${name}`);
    await link.agent.cli('resync', 'main');
    await expectIdentical();
  },
);
