import { utf8Text } from '../../change/value.ts';
import type { Connection } from '../connection.ts';
import { findKeywords } from '../ddl/cursor.ts';
import { render } from '../ddl/tokens.ts';
import { hasErrno } from '../errors.ts';
import { quoteName, quoteText } from '../sql.ts';
import { replaceSpan } from './clause-edits.ts';
import { hasSharedName, isRefusal } from './draft.ts';
import { type Clause, isForeignKey, readConstraint, showDefinition, unnamed } from './table-definition.ts';

/** MariaDB reports a name in use as 1005, as it does every other fault of a foreign key. */
const NAME_IN_USE = [1005, 1022, 1826, 3822];
const NO_REFERENCES_PRIVILEGE = 1142;

/** A table that the target keeps after the source renamed it can still hold the name of a constraint. */
export async function withNamesIfFree(
  target: Connection,
  clauses: readonly Clause[],
  spell: (clauses: readonly Clause[]) => string,
) {
  try {
    await target.run(spell(clauses), 0);
  } catch (error) {
    if (!hasErrno(error, ...NAME_IN_USE)) throw error;
    await target.run(spell(clauses.map((clause) => (hasSharedName(clause, target) ? unnamed(clause) : clause))), 0);
  }
}

export async function dropForeignKeys(target: Connection, table: string, clauses: readonly Clause[]): Promise<void> {
  const drops = clauses.map((clause) => `DROP FOREIGN KEY ${clause[1]?.text}`);
  if (drops.length > 0) await target.run(`ALTER TABLE ${quoteName(table)} ${drops}`, 0);
}

/** Constraints that wait for the table at their other end to take its new definition too. */
export class WaitingConstraints {
  readonly #byTable = new Map<string, readonly Clause[]>();

  get isEmpty(): boolean {
    return this.#byTable.size === 0;
  }

  set(table: string, clauses: readonly Clause[]): void {
    if (clauses.length > 0) this.#byTable.set(table, clauses);
    else this.#byTable.delete(table);
  }

  push(table: string, clauses: readonly Clause[]): void {
    this.set(table, [...(this.#byTable.get(table) ?? []), ...clauses]);
  }

  /** A constraint that the target refuses goes on waiting; the rows do not depend on it. */
  async add(target: Connection): Promise<void> {
    for (const [table, clauses] of [...this.#byTable]) {
      const refused: Clause[] = [];
      for (const clause of clauses) {
        const spell = ([constraint = []]: readonly Clause[]) =>
          `ALTER TABLE ${quoteName(table)} ADD ${render(constraint)}`;
        await withNamesIfFree(target, [clause], spell).catch((error: unknown) =>
          isRefusal(error) || hasErrno(error, NO_REFERENCES_PRIVILEGE) ? refused.push(clause) : Promise.reject(error),
        );
        this.set(table, [...refused, ...clauses.slice(clauses.indexOf(clause) + 1)]);
      }
    }
  }

  /** Takes away the foreign keys of other tables that refer to `parent`. They come back, referring to `table`. */
  async detachChildren(target: Connection, parent: string, table: string): Promise<void> {
    const database = quoteText(target.wire.address.database);
    const children =
      await target.textRows(`SELECT DISTINCT TABLE_NAME, CONSTRAINT_NAME FROM information_schema.KEY_COLUMN_USAGE
      WHERE TABLE_SCHEMA = ${database} AND REFERENCED_TABLE_SCHEMA = ${database}
      AND REFERENCED_TABLE_NAME = ${quoteText(parent)}`);
    for (const [child, constraint] of children) {
      if (!child || !constraint) continue;
      const isIt = (clause: Clause) =>
        isForeignKey(clause) && utf8Text(readConstraint(clause)?.name ?? '') === constraint;
      const clause = (await showDefinition(target, child))?.clauses.find(isIt);
      if (!clause) continue;
      await dropForeignKeys(target, child, [clause]);
      const start = findKeywords(clause, ['REFERENCES']) + 1;
      this.push(child, [replaceSpan(clause, { start, end: start + 1 }, quoteName(table))]);
    }
  }
}
