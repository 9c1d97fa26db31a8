import { hash } from 'node:crypto';
import { isFault } from '../../change/fault.ts';
import type { StampColumns } from '../../change/settings.ts';
import { utf8Text } from '../../change/value.ts';
import type { Connection } from '../connection.ts';
import { findKeywords } from '../ddl/cursor.ts';
import { render } from '../ddl/tokens.ts';
import { hasErrno } from '../errors.ts';
import { quoteName, quoteText } from '../sql.ts';
import { replaceSpan } from './clause-edits.ts';
import { readExactDefinition } from './exact-definition.ts';
import { isSameDefinition } from './same-definition.ts';
import {
  type Clause,
  isForeignKey,
  readConstraint,
  renderDefinition,
  showDefinition,
  type TableDefinition,
  unnamed,
} from './table-definition.ts';

/** MariaDB reports a name in use as 1005, as it does every other fault of a foreign key. */
const NAME_IN_USE = [1005, 1022, 1826, 3822];
const TABLE_EXISTS = 1050;

const isRefusal = (error: unknown): boolean => isFault(error, 'fatal', 'schema', 'row', 'clash');

/** Whether the clause has a name that must be unique in the whole database. */
function hasSharedName(clause: Clause, target: Connection): boolean {
  return isForeignKey(clause) || (readConstraint(clause) !== null && target.server.flavor === 'mysql');
}

/** A table that the target keeps after the source renamed it can still hold the name of a constraint. */
async function withNamesIfFree(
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

/** Makes tables on the target. Its connections have foreign key checks off. */
export class TableBuilder {
  readonly #stamp: StampColumns;
  /** By table: constraints that wait for the table at their other end to take its new definition too. */
  readonly #waiting = new Map<string, readonly Clause[]>();

  constructor(stamp: StampColumns) {
    this.#stamp = stamp;
  }

  get hasWaiting(): boolean {
    return this.#waiting.size > 0;
  }

  /** Does nothing if the table exists, as after an attempt whose answer was lost. */
  async create(target: Connection, table: string, { clauses, options }: TableDefinition): Promise<void> {
    try {
      const spell = (named: readonly Clause[]) =>
        `CREATE TABLE ${quoteName(table)} ${renderDefinition({ clauses: named, options })}`;
      await withNamesIfFree(target, clauses, spell);
    } catch (error) {
      if (!hasErrno(error, TABLE_EXISTS) || !(await showDefinition(target, table))) throw error;
    }
  }

  async drop(target: Connection, table: string): Promise<void> {
    await target.run(`DROP TABLE IF EXISTS ${quoteName(table)}`, 0);
    this.#waiting.delete(table);
  }

  /** The new table is made beside the old one, and swapped in by one statement. */
  async rebuild(target: Connection, table: string, wanted: TableDefinition): Promise<void> {
    const suffix = hash('sha256', table).slice(0, 12);
    const [draft, retired] = [`_tandem_new_${suffix}`, `_tandem_old_${suffix}`];
    const [name, draftName, retiredName] = [table, draft, retired].map(quoteName);
    const makeDraft = async (clauses: readonly Clause[]) => {
      await target.run(`DROP TABLE IF EXISTS ${draftName}, ${retiredName}`, 0);
      await this.create(target, draft, { clauses, options: wanted.options });
    };
    const foreignKeys = wanted.clauses.filter(isForeignKey);
    const later = wanted.clauses.filter((clause) => hasSharedName(clause, target));
    const exists = (await showDefinition(target, table)) !== null;
    try {
      await makeDraft(
        wanted.clauses
          .filter((clause) => !isForeignKey(clause))
          .map((clause) => (later.includes(clause) ? unnamed(clause) : clause)),
      );
      if (exists && (await this.#matches(target, table, draft, foreignKeys))) return;
      // The first draft has shown that the target accepts the checks. They get their names once the old table is gone.
      if (later.length > foreignKeys.length)
        await makeDraft(wanted.clauses.filter((clause) => !later.includes(clause)));
      await target.run(`RENAME TABLE ${exists ? `${name} TO ${retiredName}, ` : ''}${draftName} TO ${name}`, 0);
    } finally {
      if (target.wire.isOpen) await target.run(`DROP TABLE IF EXISTS ${draftName}, ${retiredName}`, 0);
    }
    if (exists) await this.#reclaimChildren(target, table, retired);
    this.#waiting.set(table, later);
    await this.addWaiting(target);
  }

  /** A constraint that the target refuses goes on waiting; the rows do not depend on it. */
  async addWaiting(target: Connection): Promise<void> {
    for (const [table, clauses] of this.#waiting) {
      const refused: Clause[] = [];
      for (const clause of clauses) {
        const spell = ([constraint = []]: readonly Clause[]) =>
          `ALTER TABLE ${quoteName(table)} ADD ${render(constraint)}`;
        await withNamesIfFree(target, [clause], spell).catch((error: unknown) =>
          isRefusal(error) ? refused.push(clause) : Promise.reject(error),
        );
        this.#waiting.set(table, [...refused, ...clauses.slice(clauses.indexOf(clause) + 1)]);
      }
      if (refused.length === 0) this.#waiting.delete(table);
    }
  }

  async #matches(target: Connection, table: string, draft: string, foreignKeys: readonly Clause[]): Promise<boolean> {
    const present = await readExactDefinition(target, table);
    const made = await readExactDefinition(target, draft);
    if (!present || !made) return false;
    return isSameDefinition(present, { ...made, clauses: [...made.clauses, ...foreignKeys] }, this.#stamp);
  }

  /** Other tables' foreign keys followed the old table to its retired name. Passing through that name picks them up. */
  async #reclaimChildren(target: Connection, table: string, retired: string): Promise<void> {
    const [name, retiredName] = [quoteName(table), quoteName(retired)];
    const passThrough = () => target.run(`RENAME TABLE ${name} TO ${retiredName}, ${retiredName} TO ${name}`, 0);
    try {
      await passThrough();
    } catch (error) {
      if (!isRefusal(error)) throw error;
      await this.#detachChildren(target, table, retired);
      await passThrough();
    }
  }

  /** For children whose columns no longer fit their parent's. */
  async #detachChildren(target: Connection, table: string, retired: string): Promise<void> {
    const database = quoteText(target.wire.address.database);
    const children =
      await target.textRows(`SELECT DISTINCT TABLE_NAME, CONSTRAINT_NAME FROM information_schema.KEY_COLUMN_USAGE
      WHERE TABLE_SCHEMA = ${database} AND REFERENCED_TABLE_NAME = ${quoteText(retired)}`);
    for (const [child, constraint] of children) {
      if (!child || !constraint) continue;
      const isIt = (clause: Clause) =>
        isForeignKey(clause) && utf8Text(readConstraint(clause)?.name ?? '') === constraint;
      const clause = (await showDefinition(target, child))?.clauses.find(isIt);
      if (!clause) continue;
      await target.run(`ALTER TABLE ${quoteName(child)} DROP FOREIGN KEY ${quoteName(constraint)}`, 0);
      const start = findKeywords(clause, ['REFERENCES']) + 1;
      const repointed = replaceSpan(clause, { start, end: start + 1 }, quoteName(table));
      this.#waiting.set(child, [...(this.#waiting.get(child) ?? []), repointed]);
    }
  }
}
