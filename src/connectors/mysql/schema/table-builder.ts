import type { StampColumns } from '../../../model/settings.ts';
import type { TargetOnlyContent } from '../../../model/table.ts';
import type { Connection } from '../client/connection.ts';
import { hasErrno } from '../client/errors.ts';
import { quoteName } from '../client/sql.ts';
import { isColumn } from '../ddl/alter-clause.ts';
import { render } from '../ddl/tokens.ts';
import type { DefinitionRecord } from './definition-record.ts';
import { readExactDefinition } from './exact-definition.ts';
import {
  exists,
  holdsOwnValues,
  isFilledByServer,
  keptName,
  moveRows,
  mustBeKept,
  type RowCheck,
  tryRows,
} from './kept-rows.ts';
import { makeAccepted } from './optional-parts.ts';
import {
  fingerprintOf,
  formatConstraint,
  hasOwnParts,
  isSameDefinition,
  type OwnParts,
  ownParts,
  type Provenance,
  readTriggers,
  withoutOwnParts,
} from './own-parts.ts';
import { adapted, asLeftover, planReshaping, type Reshaping, reshapingStatement } from './reshaping.ts';
import { createStatement, hasSharedName, isRefusal, ScratchTable } from './scratch-table.ts';
import {
  type Clause,
  columnKey,
  isForeignKey,
  partName,
  partsOf,
  showDefinition,
  type TableDefinition,
} from './table-definition.ts';
import { lockDefinition } from './target-session.ts';
import { dropForeignKeys, WaitingConstraints, withNamesIfFree } from './waiting-constraints.ts';

const TABLE_EXISTS = 1050;
/** The errors of an ALTER TABLE that changes a column or index which a foreign key uses, at either end. */
const FOREIGN_KEY_IN_THE_WAY = [1025, 1553, 1828, 1829, 1830, 1832, 1833, 3780];
const NOTHING: TableDefinition = { clauses: [], options: [] };

interface Rebuilding extends Provenance {
  /** The configured key. */
  readonly key: readonly string[] | null;
}

/** Makes and replaces tables on the target. Its connections have foreign key checks off. */
export class TableBuilder {
  readonly waiting: WaitingConstraints;
  readonly #stamp: StampColumns;
  readonly #record: DefinitionRecord;

  constructor(stamp: StampColumns, record: DefinitionRecord) {
    this.#stamp = stamp;
    this.#record = record;
    this.waiting = new WaitingConstraints(record);
  }

  /** False if the table exists. It is left as it is, because an earlier attempt may have created it and lost the reply. */
  async create(target: Connection, table: string, wanted: TableDefinition): Promise<boolean> {
    let existed = false;
    const { definition, leftOut } = await makeAccepted(target, table, wanted, async ({ clauses, options }) => {
      try {
        await withNamesIfFree(target, clauses, (named) => createStatement(table, { clauses: named, options }));
      } catch (error) {
        if (!hasErrno(error, TABLE_EXISTS) || !(await showDefinition(target, table))) throw error;
        existed = true;
      }
    });
    // The server names some parts, and adds an index for a foreign key.
    const made = existed ? definition : await showDefinition(target, table);
    this.#record.noteCreated(table, partsOf(made ?? definition), leftOut);
    return !existed;
  }

  async drop(target: Connection, table: string): Promise<void> {
    await target.run(`DROP TABLE IF EXISTS ${quoteName(table)}`, 0);
    this.#record.forget(table);
  }

  async holdings(target: Connection, table: string, provenance: Provenance): Promise<TargetOnlyContent> {
    const present = await showDefinition(target, table);
    if (!present) return 'nothing';
    if (provenance.adopted && (await exists(target, table, 'TRUE'))) return 'values';
    const stamps = Object.values(this.#stamp).map((name) => name?.toLowerCase());
    const clauses = present.clauses.filter((clause) => !isColumn(clause) || !stamps.includes(columnKey(clause)));
    const own = ownParts({ ...present, clauses }, NOTHING, this.#record.mirroredIn(table, present), [], provenance);
    const holds = async (columns: readonly Clause[]) =>
      columns.length > 0 && (await exists(target, table, holdsOwnValues({ ...own, columns }, false)));
    const columns = [...own.columns, ...own.leftover];
    if (await holds(columns.filter((column) => !isFilledByServer(column)))) return 'values';
    if (await holds(columns.filter(isFilledByServer))) return 'defaults';
    const hasTriggers = (await readTriggers(target, table)).length > 0;
    return hasOwnParts({ ...own, leftover: [], hasTriggers }) ? 'parts' : 'nothing';
  }

  /** Handles a table that the source lacks now, but may have again. Drops it only if nothing is lost. */
  async leave(target: Connection, table: string, provenance: Provenance): Promise<void> {
    await lockDefinition(target, table);
    if ((await this.holdings(target, table, provenance)) === 'nothing') await this.drop(target, table);
    else this.#record.setLeft(table, true);
  }

  /** Frees the table's name. It is dropped only if that loses no data. */
  async retire(target: Connection, table: string, provenance: Provenance): Promise<void> {
    await lockDefinition(target, table);
    const holdings = await this.holdings(target, table, provenance);
    const present = await showDefinition(target, table);
    if (!present || holdings === 'nothing' || holdings === 'parts') return this.drop(target, table);
    const name = await keptName(target, table, null);
    this.#record.noteKept(table, name, `the source has dropped its table ${table}, or no longer has it`);
    // A cascade must not reach the kept rows.
    await dropForeignKeys(target, table, present.clauses.filter(isForeignKey));
    // Other tables' foreign keys would follow the table to its new name.
    await this.waiting.detachChildren(target, table, table);
    await target.run(`RENAME TABLE ${quoteName(table)} TO ${quoteName(name)}`, 0);
    this.#record.forget(table);
    await this.waiting.add(target);
  }

  /**
   * Gives the table the wanted definition, and keeps its target-only content. It is safe to repeat after a crash: each
   * step is one statement or one transaction, and none removes data that has not been copied aside first.
   */
  async rebuild(target: Connection, table: string, wanted: TableDefinition, how: Rebuilding): Promise<void> {
    await lockDefinition(target, table);
    await this.waiting.add(target);
    await using scratch = new ScratchTable(target, table);
    const present = await readExactDefinition(target, table);
    if (!present) return await this.#swapIn(target, scratch, table, wanted, false);
    const { definition, leftOut } = await makeAccepted(target, table, wanted, (accepted) => scratch.make(accepted));
    const printed = (await readExactDefinition(target, scratch.name)) ?? definition;
    const made = { ...printed, clauses: [...printed.clauses, ...definition.clauses.filter(isForeignKey)] };
    const own = ownParts(
      present,
      made,
      this.#record.mirroredIn(table, present),
      await readTriggers(target, table),
      how,
    );
    this.waiting.forgetMirrored(target, table);
    const isLoose = own.leftover.every((column) => render(asLeftover(column)) === render(column));

    if (!isLoose || !isSameDefinition(withoutOwnParts(present, own), made, this.#stamp)) {
      const reshaping = await planReshaping(scratch, present, definition, own);
      const isDisposable = !how.adopted && !hasOwnParts(own);
      if (isDisposable) await target.run(`TRUNCATE TABLE ${quoteName(table)}`, 0);
      else await this.#setAsideRejectedRows(target, scratch, { ...how, table, reshaping, own });
      // Even an emptied table is altered if it can be, since it may have triggers that this user cannot see.
      const isAltered = await this.#alter(target, table, reshaping, definition, own).then(
        () => true,
        (error: unknown) => (isDisposable && isRefusal(error) ? false : Promise.reject(error)),
      );
      if (isDisposable && !(isAltered && (await this.#isDefinedAs(target, table, made))))
        return await this.#swapIn(target, scratch, table, wanted, true);
      const fingerprint = fingerprintOf((await showDefinition(target, table)) ?? NOTHING);
      for (const lost of reshaping.lost) this.#record.add({ is: 'lost', table, ...lost, fingerprint });
    }
    const constraints = new Set(made.clauses.map(formatConstraint));
    const underOtherNames = (await showDefinition(target, table))?.clauses.filter((clause) =>
      constraints.has(formatConstraint(clause)),
    );
    const parts = [...partsOf(definition), ...(underOtherNames ?? []).flatMap((clause) => partName(clause) ?? [])];
    this.#record.noteDefined(table, parts, leftOut);
  }

  async #isDefinedAs(target: Connection, table: string, made: TableDefinition): Promise<boolean> {
    const present = await readExactDefinition(target, table);
    // A foreign key may still wait for its parent.
    const bare = ({ clauses, options }: TableDefinition) => ({
      clauses: clauses.filter((clause) => !isForeignKey(clause)),
      options,
    });
    return present !== null && isSameDefinition(bare(present), bare(made), this.#stamp);
  }

  async #setAsideRejectedRows(target: Connection, scratch: ScratchTable, rowCheck: RowCheck): Promise<void> {
    const { table, reshaping } = rowCheck;
    const { present } = reshaping;
    const rejected = await tryRows(target, scratch, rowCheck);
    const condition = mustBeKept(rowCheck, rejected);
    const name = (await exists(target, table, condition)) ? await keptName(target, table, present) : null;
    if (name) this.#record.noteKept(table, name, "the source's new definition has no place for all that they held");
    await moveRows(target, { table, present, kept: name === null ? null : { name, condition }, rejected });
  }

  async #alter(target: Connection, table: string, reshaping: Reshaping, wanted: TableDefinition, own: OwnParts) {
    const alter = () =>
      withNamesIfFree(target, reshaping.final.clauses, (clauses) =>
        reshapingStatement(table, { ...reshaping, final: { ...reshaping.final, clauses } }),
      );
    const taken = new Set(partsOf(wanted));
    const foreignKeys = [
      ...wanted.clauses.filter(isForeignKey),
      ...own.clauses.filter(isForeignKey).map((clause) => adapted(clause, own, taken)),
    ];
    const constraints = new Set(foreignKeys.map(formatConstraint));
    const present = reshaping.present.clauses.filter(isForeignKey);
    const staying = present.filter((clause) => constraints.has(formatConstraint(clause)));
    const have = new Set(staying.map(formatConstraint));
    const missing = foreignKeys.filter((clause) => !have.has(formatConstraint(clause)));
    const obsolete = present.filter((clause) => !staying.includes(clause));
    this.waiting.push(table, missing);
    await dropForeignKeys(target, table, obsolete);
    try {
      await alter().catch(async (error: unknown) => {
        if (!hasErrno(error, ...FOREIGN_KEY_IN_THE_WAY)) throw error;
        this.waiting.push(table, foreignKeys);
        await dropForeignKeys(target, table, staying);
        await this.waiting.detachChildren(target, table, table);
        await alter();
      });
    } finally {
      if (target.wire.isOpen) await this.waiting.add(target);
    }
  }

  /** The new table is made beside the old one, if there is one, and swapped in by one statement. */
  async #swapIn(target: Connection, scratch: ScratchTable, table: string, wanted: TableDefinition, replaces: boolean) {
    const [name, retired] = [quoteName(table), quoteName(scratch.retired)];
    const { definition, leftOut } = await makeAccepted(target, table, wanted, (accepted) => scratch.make(accepted));
    // The target has accepted the checks. They get their names once the old table is gone.
    const later = definition.clauses.filter((clause) => hasSharedName(clause, target));
    if (!later.every(isForeignKey))
      await scratch.make({ ...definition, clauses: definition.clauses.filter((clause) => !later.includes(clause)) });
    await target.run(
      `RENAME TABLE ${replaces ? `${name} TO ${retired}, ` : ''}${quoteName(scratch.name)} TO ${name}`,
      0,
    );
    await scratch.drop();
    if (replaces) {
      // Other tables' foreign keys followed the old table's rename. Renaming through that name reattaches them.
      const passThrough = () => target.run(`RENAME TABLE ${name} TO ${retired}, ${retired} TO ${name}`, 0);
      await passThrough().catch(async (error: unknown) => {
        if (!isRefusal(error)) throw error;
        await this.waiting.detachChildren(target, scratch.retired, table);
        await passThrough();
      });
    }
    this.waiting.push(table, later);
    await this.waiting.add(target);
    const made = (await showDefinition(target, table)) ?? NOTHING;
    this.#record.noteDefined(table, [...partsOf(definition), ...partsOf(made)], leftOut);
  }
}
