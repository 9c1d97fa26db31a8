import type { Finding } from '../../change/finding.ts';
import { listNames } from '../../change/list-names.ts';
import { Naming } from '../../change/naming.ts';
import type { PipelineSettings } from '../../change/settings.ts';
import { quoteText } from '../sql.ts';
import { readGrants } from './privileges.ts';
import { type Side, spellName } from './side.ts';

const GRANT = /^(GRANT|REVOKE) (.*?) ON (\*|`(?:[^`]|``)*`)\.(\*|`(?:[^`]|``)*`) (?:TO|FROM) /s;

const unquoted = (name: string): string => name.slice(1, -1).replaceAll('``', '`');

/** In a grant on a whole database, '_' and '%' are wildcards. */
async function isLike({ connection }: Side, name: string, pattern: string): Promise<boolean> {
  const [row] = await connection.rows(`SELECT _binary${quoteText(name)} LIKE _binary${quoteText(pattern)}`);
  return row?.[0] === '1';
}

/** No harmless statement needs the TRIGGER privilege, so this reads the grants. */
async function tablesWithHiddenTriggers(target: Side, tables: readonly string[]): Promise<string[]> {
  const { flavor, version } = target.connection.server;
  // These show a table's triggers to whoever may write it.
  if (flavor === 'mariadb' && (version >= 110_400 || (version >= 101_106 && version < 110_000))) return [];
  const { database } = target.address;
  const grants: { verb: string; onTable: string }[] = [];
  for (const line of await readGrants(target)) {
    const [, verb = '', privileges = '', onDatabase = '', onTable = ''] = GRANT.exec(line) ?? [];
    if (!/(^|, )(TRIGGER|ALL PRIVILEGES)(,|$)/.test(privileges)) continue;
    const isHere =
      onDatabase === '*' ||
      unquoted(onDatabase) === database ||
      (onTable === '*' && (await isLike(target, database, unquoted(onDatabase))));
    if (isHere) grants.push({ verb, onTable });
  }
  const onAll = grants.filter(({ onTable }) => onTable === '*');
  if (onAll.length > 0 && onAll.every(({ verb }) => verb === 'GRANT')) return [];
  return tables.filter((table) => !grants.some(({ onTable }) => unquoted(onTable) === table));
}

/**
 * The triggers that hold a table, and the tables of which Tandem cannot know. `tables` are named as on the target.
 * `grant` spells the statement that adds TRIGGER to the user's privileges.
 */
export async function inspectTargetTriggers(
  target: Side,
  settings: PipelineSettings,
  tables: readonly string[],
  grant: () => Promise<string>,
): Promise<Finding[]> {
  const { connection, address } = target;
  const naming = new Naming(settings);
  const { toSource } = naming.tables;
  const holdable = tables.filter((table) => naming.rulesFor(toSource(table))?.targetTriggers !== 'run');
  const rows = await connection.textRows(`SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS
    WHERE EVENT_OBJECT_SCHEMA = ${quoteText(address.database)} ORDER BY 1, 2`);
  const findings = rows
    .filter(([table]) => holdable.includes(table ?? ''))
    .map(
      ([table, trigger]): Finding => ({
        level: 'warning',
        code: 'target_trigger',
        message: `The target's table ${table} is held in every stage that writes, because its trigger ${trigger} would run on Tandem's writes and can make the copy differ.`,
        next: `Drop it, as what the source's triggers do arrives as rows. If it is meant to run, set \`tables.${toSource(table ?? '')}.target_triggers: run\`.`,
        sql: `DROP TRIGGER ${spellName(address.database)}.${spellName(trigger ?? '')}`,
      }),
    );
  // A table that Tandem has yet to create has no trigger.
  const present = holdable.filter((table) => target.tables.has(table));
  const hidden = present.length > 0 ? await tablesWithHiddenTriggers(target, present) : [];
  if (hidden.length === 0) return findings;
  const unknown: Finding = {
    level: 'warning',
    code: 'target_triggers_hidden',
    message: `Tandem cannot tell whether ${listNames(hidden)} ${hidden.length > 1 ? 'have' : 'has'} triggers on the target, as its user there lacks the TRIGGER privilege. A trigger would run on its writes, and can make the copy differ.`,
    next: 'Have an administrator grant TRIGGER on the target.',
    sql: await grant(),
  };
  return [...findings, unknown];
}
