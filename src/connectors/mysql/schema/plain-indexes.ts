import { Fault } from '../../../model/fault.ts';
import { type Bytes, utf8Text } from '../../../model/value.ts';
import type { Fenced } from '../../../ports/target.ts';
import type { Connection } from '../client/connection.ts';
import { ServerFault } from '../client/errors.ts';
import { quoteName } from '../client/sql.ts';
import { isColumn } from '../ddl/alter-clause.ts';
import { hasKeywords } from '../ddl/token-reader.ts';
import { printedTokens, render } from '../ddl/tokens.ts';
import { exists } from './kept-rows.ts';
import {
  type Clause,
  columnKey,
  findOption,
  indexParts,
  parseDefinition,
  partName,
  partsOf,
  showDefinition,
  type TableDefinition,
} from './table-definition.ts';
import { lockDefinition } from './target-session.ts';

// InnoDB builds an index from sorted rows much faster than it keeps one up row by row. So a large table is filled
// without its plain indexes: those that are not unique, and that no row can make fail.

/** With fewer rows, the two statements cost more than they save. */
export const FEWEST_ROWS_TO_POSTPONE = 50_000;

function isPlainIndexOf({ clauses }: TableDefinition, index: Clause): boolean {
  const stored = clauses.filter((clause) => isColumn(clause) && !hasKeywords(clause, 'GENERATED')).map(columnKey);
  const isStored = (part: Clause) => part[0]?.kind === 'name' && stored.includes(columnKey(part));
  return index[0]?.keyword === 'KEY' && indexParts(index).every(isStored);
}

/** On Galera, an ALTER TABLE stops the writes of the whole cluster until it ends. */
async function isGalera(target: Connection): Promise<boolean> {
  const [row] = await target.rows("SHOW GLOBAL VARIABLES LIKE 'wsrep\\_on'");
  return row?.[1] === 'ON';
}

/**
 * Drops the plain indexes of an empty table, once `note` has recorded them. The server decides which can go: it refuses
 * one that a foreign key or AUTO_INCREMENT needs, and all of them to a user who could not add them again.
 */
export async function dropPlainIndexes(
  target: Connection,
  table: string,
  note: (indexes: readonly Bytes[]) => Promise<void>,
  fenced: Fenced,
): Promise<void> {
  if (await isGalera(target)) return;
  // The lock keeps another agent from finding the indexes in place, and erasing the note, before they are dropped.
  await lockDefinition(target, table);
  const present = await showDefinition(target, table);
  if (!present || findOption(present.options, 'ENGINE')?.value.toLowerCase() !== 'innodb') return;
  const indexes = present.clauses.filter((clause) => isPlainIndexOf(present, clause));
  if (indexes.length === 0 || (await exists(target, table, 'TRUE'))) return;
  await note(indexes.map((index) => render(index)));
  await target.run('SET foreign_key_checks = 1');
  for (const [, name] of indexes) {
    await fenced(() => target.run(`ALTER TABLE ${quoteName(table)} DROP KEY ${name?.text}`, 0)).catch(
      (error: unknown) => (error instanceof ServerFault && error.kind !== 'transient' ? [] : Promise.reject(error)),
    );
  }
}

/** Adds those of the indexes that the table lacks, and still has the columns for. It first waits for an earlier try. */
export async function addPlainIndexes(
  target: Connection,
  table: string,
  indexes: readonly Bytes[],
  fenced: Fenced,
): Promise<void> {
  await lockDefinition(target, table);
  const present = await showDefinition(target, table);
  if (!present) return;
  const { clauses } = parseDefinition(printedTokens(`(${indexes})`, target.server));
  const missing = new Map(clauses.filter((one) => isPlainIndexOf(present, one)).map((one) => [partName(one), one]));
  for (const part of partsOf(present)) missing.delete(part);
  if (missing.size === 0) return;
  const sql = `ALTER TABLE ${quoteName(table)} ${[...missing.values()].map((index) => `ADD ${render(index)}`).join(', ')}`;
  await fenced(() =>
    target.run(sql, 0).catch((error: unknown) => {
      if (!(error instanceof ServerFault) || error.kind === 'transient') throw error;
      throw new Fault({
        kind: 'fatal',
        code: 'server_error',
        message: `Tandem could not build the indexes that it left out of table ${table} during the first copy. ${error.message}`,
        next: `Fix the cause on that server, or run this there yourself: ${utf8Text(sql)};`,
        cause: error,
      });
    }),
  );
}
