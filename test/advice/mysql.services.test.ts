import { expect, onTestFinished, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { useServers } from '../support/pair.ts';
import { Server } from '../support/server.ts';
import { alerted, expectMended } from './rig.ts';

const servers = useServers();

// A control character takes one byte as stored, and six as text.
test.each([
  ['json_too_large', 'REPEAT(CHAR(1 USING utf8mb4), 10000)'],
  ['json_too_large', 'REPEAT(CHAR(1 USING utf8mb4), 10000), 1.50'],
  ['row_rejected', "REPEAT('x', 70000), 1.50"],
])('a stop for %s at [%s] ends with a larger max_allowed_packet', async (code, elements) => {
  await using link = await servers.link(`CREATE TABLE t (id INT PRIMARY KEY, v INT, doc JSON);
    INSERT INTO t VALUES (1, 1, JSON_ARRAY(${elements}))`);
  const setPacket = (bytes: number) => servers.source.admin.query(`SET GLOBAL max_allowed_packet = ${bytes}`);
  onTestFinished(() => setPacket(2 ** 26));
  await setPacket(32_768);
  await link.launch();
  const operator = await alerted(link, code);
  operator.reads('Raise max_allowed_packet');
  await setPacket(2 ** 26);
  await operator.runs('resume');
  await expectMended(link);
});

test('collation_missing ends once the target has the database', async () => {
  await using mariadb = await Server.start([], 'mariadb');
  await using link = await servers.link(
    'CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1); ALTER DATABASE CHARACTER SET gb18030',
    servers.source,
    mariadb,
  );
  const { name } = link.target;
  await mariadb.admin.query(`DROP DATABASE ${name}`);
  await using refused = await Agent.prepare(link.config());
  expect((await refused.cli('run')).stderr).toMatch(/collation_missing.*Create the table, or the database/);
  await link.target.query(`CREATE DATABASE ${name}; USE ${name}`);
  await link.start();
  await expectMended(link);
});
