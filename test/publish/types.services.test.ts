import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { javaArgs } from '../support/kafka.ts';
import { everyTypeTables, RANDOM_SESSION } from '../support/random-values.ts';
import { tool } from '../support/scratch.ts';
import { type Site, useSites } from './rig.ts';

const sites = useSites();

async function readWithConnect({ cluster, topic }: Site) {
  const args = [...javaArgs(join(import.meta.dirname, 'ReadWithConnect.java')), cluster.address, topic];
  const { stdout } = await promisify(execFile)(tool('java'), args, { maxBuffer: 2 ** 28 });
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

/** SQL for what Debezium's encoding of a column means, worked out by the server. */
function meaning(name: string, type: string): string {
  const micros = `TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ${name})`;
  const bits = Number(/^bit\((\d+)/.exec(type)?.[1]);
  if (bits === 1) return `ELT(${name} + 1, 'false', 'true')`;
  if (bits) return `HEX(REVERSE(UNHEX(LPAD(HEX(${name}), ${Math.ceil(bits / 8) * 2}, '0'))))`;
  if (/^(float|double)/.test(type)) return `CONCAT(${name} * 1e0)`;
  if (/^((tiny|small|medium|big)?int\b|decimal|year)/.test(type)) return `CONCAT(${name} + 0)`;
  if (type === 'date') return `CONCAT(DATEDIFF(${name}, '1970-01-01'))`;
  if (/^datetime\([4-6]/.test(type)) return `CONCAT(${micros})`;
  if (type.startsWith('datetime')) return `CONCAT(${micros} DIV 1000)`;
  if (type.startsWith('timestamp')) return `CONCAT(REPLACE(${name}, ' ', 'T'), 'Z')`;
  if (type.startsWith('time')) return `CONCAT(CAST(TIME_TO_SEC(${name}) * 1000000 AS SIGNED))`;
  if (/^((var)?char|\w*text|enum|set)/.test(type)) return `CONVERT(${name} USING utf8mb4)`;
  if (/geom|point|line|polygon/.test(type)) return `CONCAT(ST_SRID(${name}), ' ', HEX(ST_AsWKB(${name})))`;
  return `HEX(CAST(${name} AS BINARY${type === 'inet4' ? '(4)' : /^(uuid|inet6)/.test(type) ? '(16)' : ''}))`;
}

/** The server shows a ? for bytes that have no character in its own table. */
function differsOnlyInUnassigned(given: string | null, expected: string | null): boolean {
  const [own, servers] = [[...(given ?? '')], [...(expected ?? '')]];
  const isSame = (character: string, at: number) =>
    character === servers[at] || (servers[at] === '?' && character > '~');
  return servers.includes('?') && own.length === servers.length && own.every(isSame);
}

test("Java's client and Connect's converter read every type, with the values that the server has", async () => {
  await using site = await sites.site(RANDOM_SESSION, 5);
  const { db } = site;
  const tables = await everyTypeTables(db, 1);
  for (const table of tables) await db.query(`${table.createSql}; ${table.insertSql(12)}`);
  await db.query(
    'CREATE TABLE strict (id BIGINT UNSIGNED PRIMARY KEY, day DATE NOT NULL); CREATE TABLE gone (id INT PRIMARY KEY)',
  );
  const agent = await site.start();
  for (const table of tables)
    await db.query(`${table.insertSql(12)}; ${table.updateSql(3)}; DELETE FROM ${table.name} WHERE id = 7`);
  await db.query("INSERT INTO strict VALUES (1, '2031-05-06'), (18446744073709551615, '0000-00-00'); TRUNCATE gone");
  await agent.wait();
  expect(await agent.dlq()).toEqual([]);

  const read = await readWithConnect(site);
  const keyed = read.filter((message) => 'javaPartition' in message);
  expect(keyed.filter((one) => one.partition !== one.javaPartition || !one.keyIsAsConnectWritesIt)).toEqual([]);
  expect(new Set(keyed.map(({ partition }) => partition)).size).toBe(5);
  expect(read.filter(({ value }) => value === null)).toHaveLength(tables.length);
  expect(read.filter(({ value }) => value?.op === 't').map(({ value }) => value.source.table)).toEqual(['gone']);

  const wrong = [];
  const counts = { plain: 0, exact: 0 };
  for (const table of [...tables.map(({ name }) => name), 'strict']) {
    const ofTable = read.filter(({ value }) => value?.source.table === table);
    const last = new Map(ofTable.map((one) => [(one.value.after ?? one.value.before).id, one]));
    const columns = await db.rows(`SHOW COLUMNS FROM ${table}`);
    const cells = columns.flatMap(([name, type]) => [meaning(name, String(type)), `HEX(CAST(${name} AS BINARY))`]);
    const rows = await db.rows(`SELECT ${cells} FROM ${table}`);
    expect([...last.values()].filter(({ value }) => value.after)).toHaveLength(rows.length);
    for (const row of rows) {
      const message = last.get(row[0]);
      for (const [at, [name, type]] of columns.entries()) {
        const [given, exact] = [message.value.after[name], message['tandem.exact']?.after?.[name]];
        counts[exact ? 'exact' : 'plain']++;
        const stored = Buffer.from(exact?.base64 ?? exact?.text ?? '', exact?.base64 ? 'base64' : 'utf8');
        const shown = given?.wkb ? `${given.srid ?? 0} ${given.wkb}` : given;
        const isRight =
          exact && !/^set.*[(,]''[,)]/.test(type)
            ? stored.toString('hex').toUpperCase() === row[2 * at + 1] && (!exact.text || given === null)
            : /^(float|double)/.test(type) && given !== null
              ? Number(given) === Number(row[2 * at])
              : shown === row[2 * at] || differsOnlyInUnassigned(shown, row[2 * at]);
        const isPlain = !exact || /^(date|timestamp|(var)?char|\w*text|enum|set)/.test(type);
        if (!isRight || !isPlain)
          wrong.push({ table, name, type: String(type), given, exact, expected: row[2 * at], stored: row[2 * at + 1] });
      }
    }
  }
  expect(wrong.slice(0, 5)).toEqual([]);
  expect(counts.exact).toBeGreaterThan(10);
  expect(counts.exact).toBeLessThan(counts.plain / 2);
});
