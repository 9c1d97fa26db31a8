import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import Sqlite from 'better-sqlite3';
import { expect, test } from 'vitest';
import { Agent } from '../support/agent.ts';
import { differences } from '../support/compare.ts';
import { useServers } from '../support/pair.ts';
import { pipeline, reload, started, stateFolder, table } from './rig.ts';

const servers = useServers();

/** The tables of the state that still name a pipeline, or one of its shards. */
function tablesNaming(agent: Agent, name: string): string[] {
  const state = new Sqlite(join(stateFolder(agent), 'state.db'), { readonly: true });
  const tables = state.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").pluck().all();
  const naming = tables.filter((one) =>
    JSON.stringify(state.prepare(`SELECT * FROM ${one}`).all()).includes(`"${name}`),
  );
  state.close();
  return naming;
}

test('a removed pipeline shows until it is forgotten, on every shard', async () => {
  await using link = await servers.link(`${table('t')}; INSERT INTO t VALUES (1, 1000), (2, 1000), (3, 3)`);
  await using kept = await servers.link(`${table('k')}; INSERT INTO k VALUES (1, 1)`);
  using odd = await servers.target.database();
  for (const shard of [link.target, odd]) await shard.query('CREATE TABLE t (id INT PRIMARY KEY, v TINYINT)');
  const sharded = { target: { shards: [link.target.url, odd.url] }, tables: { t: { shard_by: 'id' } } };
  const stays = { stays: kept.config() };
  await using agent = await started({ gone: pipeline(link.source, link.target, sharded), ...stays });
  expect(await agent.cli('forget', 'gone', '--yes')).toMatchObject({
    stderr: expect.stringContaining('in the config'),
  });
  await reload(agent, stays);
  await agent.stop();
  await agent.launch();
  expect(await agent.cli('status', '--check')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/2 open DLQ entries[\s\S]*tandem\s+forget\s+gone/),
  });
  expect(await agent.cli('forget', 'gone')).toMatchObject({ code: 2, stderr: expect.stringContaining('--yes') });
  expect((await agent.client.status()).removed).toEqual([{ name: 'gone', dlq_open: 2 }]);

  expect(await agent.json('forget', 'gone', '--yes')).toMatchObject({ dlq_entries: 2, claims: 2 });
  await agent.wait();
  expect((await agent.client.status()).alerts).toEqual([]);
  expect(await agent.dlq()).toEqual([]);
  expect(tablesNaming(agent, 'gone')).toEqual(['events']);
  for (const shard of [link.target, odd]) expect(await shard.value('SELECT COUNT(*) FROM _tandem_lease')).toBe(0);
  await expect(agent.client.forget('gone', {})).rejects.toMatchObject({ code: 'unknown_pipeline' });
  expect(await differences(kept.source, kept.target)).toEqual([]);
});

test('no password is stored, so forgetting asks for one, or leaves the claims', async () => {
  await using link = await servers.link(`${table('t')}; ${table('u')}; INSERT INTO t VALUES (1, 1)`);
  await using idle = await servers.link('', servers.source, servers.source);
  await servers.target.admin.query(`CREATE USER guarded@'%' IDENTIFIED BY 'hunter2';
    GRANT ALL ON ${link.target.name}.* TO guarded@'%'`);
  const only = (name: string) =>
    link.config({ target: link.target.url.replace('root', 'guarded:hunter2'), tables: [name] });
  const env: Record<string, string> = {};
  await using agent = await Agent.start({ pipelines: { t: only('t'), u: only('u') } }, { env });
  await agent.wait();
  await agent.stop();
  const files = readdirSync(stateFolder(agent)).map((name) => join(stateFolder(agent), name));
  for (const file of files.filter((one) => statSync(one).isFile()))
    expect(readFileSync(file).includes('hunter2')).toBe(false);

  agent.rewrite({ pipelines: { idle: idle.config() } });
  const refusal = await agent.cli('forget', 't', '--yes');
  expect(refusal).toMatchObject({ code: 2, stderr: expect.stringContaining('TANDEM_TARGET_PASSWORD') });
  expect(await agent.json('forget', 'u', '--yes', '--keep-claims')).toMatchObject({ claims: 0 });
  env.TANDEM_TARGET_PASSWORD = 'hunter2';
  expect(await agent.json('forget', 't', '--yes')).toMatchObject({ claims: 1 });

  await using successor = await Agent.prepare(link.config({ stage: 'live' }));
  expect(await successor.json('forget', 'u', '--yes')).toMatchObject({ claims: 1 });
  await link.source.query('INSERT INTO u VALUES (1, 1)');
  await successor.launch();
  await successor.wait();
  expect(await differences(link.source, link.target)).toEqual([]);
});
