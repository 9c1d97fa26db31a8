import { expect, test } from 'vitest';
import { Fleet } from '../routing/fleet.ts';
import { Agent } from '../support/agent.ts';
import { type Link, useServers } from '../support/pair.ts';
import { alerted, CHANGES, expectMended, reload, TABLE } from './rig.ts';

const servers = useServers();

const U = 'CREATE TABLE u (id INT PRIMARY KEY, v INT)';
const KEYLESS = 'CREATE TABLE u (id INT NOT NULL, v INT)';
const ROWS = 'INSERT INTO u VALUES (1, 1), (2, 2), (3, 2)';
const FILLED = `${U}; INSERT INTO u VALUES (1, 7), (2, 7)`;
const withU = (rules: object) => ({ tables: { t: {}, u: rules } });
const ONLY_T = { tables: ['t'] };

/** What is wrong with table u, and one way out that the advice names. */
interface Case {
  code: string;
  words: string;
  /** How each side defines u, and the settings that it is copied with. */
  given: { source?: string; target?: string; settings?: object };
  mend: { source?: string; target?: string; settings?: object };
}

const EMPTYING: Case = {
  code: 'target_filled',
  words: 'Empty that table',
  given: { target: FILLED },
  mend: { target: 'TRUNCATE u' },
};

/** These hold a table that is selected later. They refuse a first start with the same advice. */
const HOLDS: Case[] = [
  {
    code: 'table_has_no_key',
    words: 'Add one on the source',
    given: { source: KEYLESS },
    mend: { source: 'ALTER TABLE u ADD PRIMARY KEY (id)' },
  },
  {
    code: 'table_has_no_key',
    words: 'name its identifying columns as `tables.u.key`',
    given: { source: KEYLESS },
    mend: { settings: withU({ key: ['id'] }) },
  },
  {
    code: 'table_unsupported',
    words: 'Leave it out of `tables`',
    given: { source: `${U} WITH SYSTEM VERSIONING` },
    mend: { settings: ONLY_T },
  },
  {
    code: 'key_column_unusable',
    words: 'Correct `key`',
    given: { settings: withU({ key: ['typo'] }) },
    mend: { settings: withU({ key: ['id'] }) },
  },
  {
    code: 'target_key_differs',
    words: 'Make that column int',
    given: { target: 'CREATE TABLE u (id VARCHAR(9) PRIMARY KEY, v INT)' },
    mend: { target: 'ALTER TABLE u MODIFY id INT' },
  },
  EMPTYING,
  { code: 'target_filled', words: '`stage: live`', given: { target: FILLED }, mend: { settings: { stage: 'live' } } },
];

const REFUSALS: Case[] = [
  EMPTYING,
  {
    code: 'key_not_unique',
    words: 'Name columns that tell every row apart',
    given: { source: KEYLESS, settings: withU({ key: ['v'] }) },
    mend: { settings: withU({ key: ['id'] }) },
  },
  {
    code: 'rename_clash',
    words: 'leave it out of `tables`',
    given: { settings: { tables: { t: { rename: 'u' }, '*': {} } } },
    mend: { settings: ONLY_T },
  },
];

async function arrange({ given }: Pick<Case, 'given'>): Promise<Link> {
  const link = await servers.link(`${TABLE}; ${given.source ?? U}; ${ROWS}`);
  if (given.target) await link.target.query(given.target);
  return link;
}

async function runSql(link: Link, { mend }: Case): Promise<void> {
  for (const side of ['source', 'target']) if (mend[side]) await link[side].query(mend[side]);
}

const compared = ({ mend }: Case) => (mend.settings === ONLY_T ? ONLY_T : {});

/** Gives the error with this code, of a config that `check` must refuse. */
async function refusal(link: Link, settings: object, code: string) {
  await using agent = await Agent.prepare(link.config(settings));
  const { findings } = (await agent.json('check')).pipelines[0];
  expect(findings).toContainEqual(expect.objectContaining({ level: 'error', code }));
  return findings.find((finding) => finding.code === code);
}

test.each(HOLDS)('a hold for $code ends: $words', async (one) => {
  await using link = await arrange(one);
  await link.start(ONLY_T);
  await reload(link, one.given.settings);
  const operator = await alerted(link, one.code);
  await link.source.query('DELETE FROM u WHERE id = 3; UPDATE u SET v = 9 WHERE id = 1');
  operator.reads(one.words);
  await runSql(link, one);
  if (one.mend.settings) await operator.configures(one.mend.settings);
  await expectMended(link, compared(one));
});

test('a hold for target_table_missing ends once the old tool has made the table', async () => {
  await using link = await arrange({ given: { target: TABLE } });
  await link.launch({ stage: 'verify' });
  (await alerted(link, 'target_table_missing')).reads('Have the old tool create it');
  await link.target.query(`${U}; ${ROWS}`);
  await link.expectEqual();
  expect(await link.agent.cli('verify', 'main')).toMatchObject({ code: 0 });
  expect((await link.agent.client.status()).alerts).toEqual([]);
});

test.each(REFUSALS)('a first start that is refused for $code works: $words', async (one) => {
  await using link = await arrange(one);
  expect((await refusal(link, one.given.settings, one.code)).next).toContain(one.words);
  await runSql(link, one);
  await link.start(one.mend.settings);
  await expectMended(link, compared(one));
});

test.each([
  ['target_key_differs', KEYLESS],
  ['target_column_required', 'CREATE TABLE u (id INT PRIMARY KEY, v INT, own INT NOT NULL)'],
])('a first start that is refused for %s works after the printed ALTER', async (code, target) => {
  await using link = await arrange({ given: { target } });
  await link.target.query((await refusal(link, {}, code)).sql);
  await link.start();
  await expectMended(link);
});

test.each([
  ['shard_column_missing', 'Correct `tables.t.shard_by`', 'typo'],
  ['shard_parent_missing', 'Correct `tables.t.shard_by`', { table: 'typo', match: { v: 'id' }, column: 'id' }],
  ['shard_column_type', 'Name an integer column', 'note'],
])('a first start that is refused for %s works with a corrected rule', async (code, words, rule) => {
  const sql = `${TABLE}; ALTER TABLE t ADD note VARCHAR(9)`;
  await using fleet = await Fleet.on([servers.source], [servers.target, servers.target], sql);
  expect((await refusal(fleet, { tables: { t: { shard_by: rule } } }, code)).next).toContain(words);
  await fleet.start({ tables: { t: { shard_by: 'id' } } });
  await fleet.source.query(CHANGES);
  await fleet.expectPlaced({ t: 'SELECT *, id AS place FROM t' });
});
