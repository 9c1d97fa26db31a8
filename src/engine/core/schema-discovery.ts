import type { Position } from '../../model/change.ts';
import { isFault, type Problem, problemOf } from '../../model/fault.ts';
import type { Selection, TableRules } from '../../model/settings.ts';
import type { ForeignKey } from '../../model/table.ts';
import { sharedNameProblem } from '../../model/table-case.ts';
import { inParallel, ReadWriteLock } from '../../runtime/waiting.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { ForeignKeys } from './foreign-keys.ts';
import { PostponedIndexes } from './postponed-indexes.ts';
import type { RunInputs } from './run-inputs.ts';
import { TableClaims } from './table-claims.ts';
import { type VerdictParts, verdictFor } from './table-verdict.ts';
import type { Verdict } from './tables.ts';
import { recordStage, takeOnTable, writesTarget } from './take-on-table.ts';

/** A few new tables are created one by one, which takes only one connection. */
const [MANY_NEW_TABLES, CREATES_AT_ONCE] = [16, 8];

interface DiscoveryParts extends VerdictParts, Pick<RunInputs, 'runtime'> {
  readonly foreignKeys: ForeignKeys;
  readonly checkpoints: Checkpoints;
}

/**
 * Source tables whose names differ only in case are one table on a case-insensitive target. The one that has already
 * been written keeps it. Returns the reason to hold each of the others, and clears their claims.
 */
function refuseSharedNames({ selection, ports, store }: DiscoveryParts): Map<string, Problem> {
  const refusals = new Map<string, Problem>();
  const { source, target } = ports;
  const caseless = [...new Set([...source.catalog.tables.keys(), ...store.tables.keys()])].filter(
    (name) => target.catalog.tables.get(name)?.foldsCase && selection.rulesFor(name),
  );
  const places = Map.groupBy(caseless, (name) => (selection.rulesFor(name)?.rename ?? name).toLowerCase());
  for (const names of places.values()) {
    // With no source, the log alone says which tables there are.
    const present = names.filter((name) => ports.logOnly || source.catalog.tables.has(name));
    const owner = present.find((name) => store.tables.get(name)?.claimed && store.tables.get(name)?.key);
    for (const name of names.filter((one) => one !== owner)) {
      if (!present.includes(name)) {
        // The target's table belongs to another source table, so nothing is left of this one.
        if (owner) store.forgetTable(name);
      } else if (present.length > 1) {
        refusals.set(name, sharedNameProblem(present));
        if (store.tables.get(name)?.claimed) store.updateTable(name, { claimed: false, copy: null, backfill: null });
      }
    }
  }
  return refusals;
}

/** Compares both catalogs. It adds new tables, applies stages, holds unwritable tables, and schedules backfills. */
export class SchemaDiscovery {
  readonly selection: Selection;
  /** At or past every schema change that the last pass saw. */
  head: Position | null = null;
  /** Set by a run that only compares. Discovery then takes no lease, and neither claims nor creates a table. */
  isReadOnly = false;
  /** Null if the target keeps no record. */
  readonly claims: TableClaims | null;
  readonly indexes: PostponedIndexes;
  readonly #parts: DiscoveryParts;
  readonly #lock = new ReadWriteLock();
  /** Where each new table was first seen. It is added once the stream is past that, as its CREATE may be queued. */
  readonly #firstSeenAt = new Map<string, Position>();
  /** Why the target refused to create a table in this pass. Each pass tries again. */
  readonly #uncreated = new Map<string, Problem>();

  constructor(parts: DiscoveryParts) {
    this.#parts = parts;
    this.selection = parts.selection;
    this.indexes = new PostponedIndexes(parts);
    const { record } = parts.ports.target.sink;
    this.claims = record ? new TableClaims(parts, record) : null;
  }

  get hasPendingTables(): boolean {
    return this.#firstSeenAt.size > 0;
  }

  /** Runs one pass. `adopt` picks the new tables to add without waiting for the stream. */
  run(adopt: (table: string) => boolean = () => false): Promise<Position> {
    return this.#lock.exclusive(() => this.#pass(adopt));
  }

  /** Runs `work`, which changes tables or `only` one of the target's, and then a pass. No pass can run in between. */
  after(work: () => Promise<void>, adopt: (table: string) => boolean, only?: string): Promise<Position> {
    return this.#lock.exclusive(async () => {
      await this.#parts.checkpoints.aroundStatement(work);
      return this.#pass(adopt, only);
    });
  }

  async #pass(adopt: (table: string) => boolean, only?: string): Promise<Position> {
    const { ports, store, tables, foreignKeys, settings, checkpoints, runtime, strategy } = this.#parts;
    const { source, target } = ports;
    await Promise.all([strategy.describeSource(), target.catalog.describe(only)]);
    const claimedTables = [...store.tables].flatMap(([name, record]) => (record.claimed ? [name] : []));
    target.catalog.spellAs?.([
      ...claimedTables,
      ...(strategy.knowsSource ? source.catalog.tables : store.tables).keys(),
    ]);
    let sharedNames = refuseSharedNames(this.#parts);
    let head = await source.log.head();
    const hidden = await strategy.holdHidden();
    for (const name of this.#firstSeenAt.keys()) if (!source.catalog.tables.has(name)) this.#firstSeenAt.delete(name);

    const chosen = new Map<string, TableRules>();
    store.database.syncedOnce(() => {
      for (const name of new Set([...source.catalog.tables.keys(), ...store.tables.keys()])) {
        const rules = this.selection.rulesFor(name);
        if (!rules) strategy.leaveOut(name);
        else if (!hidden.has(name) && this.#tracks(name, head, strategy.takesOnAtOnce ? () => true : adopt))
          chosen.set(name, rules);
      }
    });
    const writes = writesTarget(settings, store) && !this.isReadOnly;
    const claims = this.isReadOnly ? null : this.claims;
    const seen = await claims?.read(writes);
    // An operator has just moved the first table to a stage that writes. Start again, this time with the lease.
    if (!writes && !this.isReadOnly && writesTarget(settings, store)) return this.#pass(adopt);
    if (writes) await checkpoints.holdLease(true);
    store.database.syncedOnce(() => {
      for (const name of this.isReadOnly ? [] : chosen.keys())
        recordStage(store, name, tables.stageOf(name), runtime.nowMs());
    });
    const claimed = seen && (await claims?.claim(chosen, hidden.keys(), head, seen));
    const created: string[] = [];
    this.#uncreated.clear();
    const width = chosen.size - target.catalog.tables.size > MANY_NEW_TABLES ? CREATES_AT_ONCE : 1;
    await inParallel(this.isReadOnly ? [] : [...chosen], width, async ([name, rules]) => {
      if (claimed?.refusals.has(name) || sharedNames.has(name)) return;
      try {
        if (await takeOnTable(this.#parts, name, rules, head)) created.push(name);
      } catch (error) {
        if (!isFault(error, 'fatal') || error.code !== 'table_not_created') throw error;
        this.#uncreated.set(name, problemOf(error));
      }
    });
    if (created.length > 0) {
      await target.catalog.describe();
      head = await source.log.head();
      store.transaction(() => {
        for (const name of created) store.updateTable(name, { definedAt: head });
      });
      sharedNames = refuseSharedNames(this.#parts);
    }

    await claims?.saveTables(claimed?.records);
    // The first copy builds these itself, unless an older state has skipped its end, or a table had left its stage.
    if (seen) this.indexes.review(seen.target.record);
    if (seen && writes && store.record.checkpoint !== null) await this.indexes.build(seen.target.record);
    const isMirrored = (name: string) =>
      settings.schema === 'mirror' &&
      strategy.knowsSource &&
      store.tables.get(name)?.claimed &&
      tables.stageOf(name) === 'live';
    if (!this.isReadOnly) await target.editor.review?.([...chosen.keys()].filter(isMirrored));

    const verdicts = new Map<string, Verdict>(hidden);
    store.database.syncedOnce(() => {
      for (const [name, rules] of chosen) {
        const refusal = sharedNames.get(name) ?? claimed?.refusals.get(name) ?? this.#uncreated.get(name) ?? null;
        const verdict = verdictFor(this.#parts, name, rules, { head, refusal, isReadOnly: this.isReadOnly });
        if (verdict) verdicts.set(name, verdict);
        const held = verdict && 'held' in verdict ? verdict.held : null;
        if (held && tables.heldFor(name)?.code !== held.code)
          runtime.log.warn({ table: name, code: held.code, next: held.next }, held.message);
      }
    });
    const lookups = [...chosen.keys()].flatMap((name) => this.#lookupKey(name));
    const reached = foreignKeys.learn(
      strategy.cascadeCatalogs(),
      lookups,
      (name) => chosen.has(name) || this.selection.rulesFor(name) !== null,
      head,
    );
    tables.decide(verdicts);
    for (const table of reached) tables.missed(table);
    if (!writes) await checkpoints.holdLease(false);
    this.head = head;
    return head;
  }

  /** Adds a new table to the state, or removes one that is gone. Returns whether the table is in use now. */
  #tracks(name: string, head: Position, adopt: (table: string) => boolean): boolean {
    const { store, ports, progress } = this.#parts;
    if (store.tables.has(name)) {
      this.#firstSeenAt.delete(name);
      const exists = ports.source.catalog.tables.has(name) || ports.target.catalog.tables.has(name);
      if (!exists && progress.hasApplied(head)) store.forgetTable(name);
      return exists;
    }
    const firstSeen = this.#firstSeenAt.get(name) ?? head;
    const adopted = adopt(name) || progress.hasApplied(firstSeen);
    if (adopted) this.#firstSeenAt.delete(name);
    else this.#firstSeenAt.set(name, firstSeen);
    if (adopted) store.updateTable(name, {});
    return adopted;
  }

  /** The pseudo foreign key of a table that takes its shard from a parent. */
  #lookupKey(child: string): ForeignKey[] {
    const rule = this.#parts.router.ruleFor(child);
    if (!rule?.parent) return [];
    const { table: parent, match } = rule.parent;
    const [columns, parentColumns] = [match.map(([own]) => own), match.map(([, parents]) => parents)];
    const actions = { actsOnDelete: true, actsOnUpdate: true };
    return [{ name: '', child, columns, parent, parentColumns, ...actions, shardColumn: rule.column }];
  }
}
