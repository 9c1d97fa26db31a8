import type { Position } from '../change/change-log.ts';
import { Gate } from '../change/gate.ts';
import type { Logger } from '../change/runtime.ts';
import { type Selection, selectTables } from '../change/selection.ts';
import { type PipelineSettings, type TableRules, writesTarget } from '../change/settings.ts';
import type { Parking } from '../recover/parking.ts';
import type { ForeignKeys } from '../refresh/foreign-keys.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import type { Ports } from './ports.ts';
import type { Progress } from './progress.ts';
import { chooseKey, filledProblem, fitColumns, keyMisfit, sameNames } from './table-fit.ts';
import { PRUNE_AND_COPY, type Tables, type Verdict } from './tables.ts';

interface SurveyParts {
  readonly settings: PipelineSettings;
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly tables: Tables;
  readonly foreignKeys: ForeignKeys;
  readonly progress: Progress;
  readonly parking: Parking;
  readonly log: Logger;
}

export const FRESH_COPY = { after: null, layout: '', rows: 0 } as const;

/** Compares the two catalogs: takes on new tables, creates missing ones, holds unfit ones, and orders backfills. */
export class Survey {
  readonly selection: Selection;
  /** Covers every schema change that the last survey saw. */
  head: Position | null = null;
  readonly #parts: SurveyParts;
  readonly #turns = new Gate();
  /** A new table is taken on once the stream has passed where it was first seen, as its CREATE may be on the way. */
  readonly #sightings = new Map<string, Position>();

  constructor(parts: SurveyParts) {
    this.#parts = parts;
    this.selection = selectTables(parts.settings);
  }

  get hasSightings(): boolean {
    return this.#sightings.size > 0;
  }

  /** `adopt` picks the new tables to take on at once. */
  run(adopt: (table: string) => boolean = () => false): Promise<Position> {
    return this.#turns.exclusive(() => this.#pass(adopt));
  }

  /** Changes tables with no survey in between, then surveys. */
  after(work: () => Promise<void>, adopt: (table: string) => boolean): Promise<Position> {
    return this.#turns.exclusive(async () => {
      await work();
      return this.#pass(adopt);
    });
  }

  async #pass(adopt: (table: string) => boolean): Promise<Position> {
    const { ports, store, tables, foreignKeys, settings } = this.#parts;
    const { source, target } = ports;
    await Promise.all([source.catalog.describe(), target.catalog.describe()]);
    let head = await source.log.head();
    for (const name of this.#sightings.keys()) if (!source.catalog.tables.has(name)) this.#sightings.delete(name);

    const chosen = new Map<string, TableRules>();
    const created: string[] = [];
    const writes = writesTarget(settings);
    for (const name of new Set([...source.catalog.tables.keys(), ...store.tables.keys()])) {
      const rules = this.selection.rulesFor(name);
      if (!rules || !writes) tables.missed(name);
      else if (this.#tracks(name, head, adopt)) chosen.set(name, rules);
    }
    for (const [name, rules] of chosen) if (await this.#provide(name, rules, head)) created.push(name);
    if (created.length > 0) {
      await target.catalog.describe();
      head = await source.log.head();
      for (const name of created) store.updateTable(name, { definedAt: head });
    }

    const verdicts = new Map<string, Verdict>();
    for (const [name, rules] of chosen) {
      const verdict = this.#judge(name, rules, head);
      if (verdict) verdicts.set(name, verdict);
      if (!verdict || !('held' in verdict) || tables.heldFor(name)?.code === verdict.held.code) continue;
      this.#parts.log.warn({ table: name, code: verdict.held.code, next: verdict.held.next }, verdict.held.message);
    }
    foreignKeys.learn([source.catalog.tables, target.catalog.tables], (name) => this.selection.rulesFor(name) !== null);
    tables.decide(verdicts);
    this.head = head;
    return head;
  }

  #tracks(name: string, head: Position, adopt: (table: string) => boolean): boolean {
    const { store, ports, progress } = this.#parts;
    const record = store.tables.get(name);
    if (record) {
      this.#sightings.delete(name);
      const exists = ports.source.catalog.tables.has(name) || ports.target.catalog.tables.has(name);
      if (!exists && progress.hasApplied(head)) store.forgetTable(name);
      return exists;
    }
    const sighted = this.#sightings.get(name) ?? head;
    const adopted = adopt(name) || progress.hasApplied(sighted);
    if (adopted) this.#sightings.delete(name);
    else this.#sightings.set(name, sighted);
    if (adopted) store.updateTable(name, {});
    return adopted;
  }

  /** Claims the target's table if that is allowed, and creates it if it is missing. Says whether it did that. */
  async #provide(name: string, rules: TableRules, head: Position): Promise<boolean> {
    const { store, ports, settings, tables, log } = this.#parts;
    const source = ports.source.catalog.tables.get(name);
    const missing = !ports.target.catalog.tables.has(name);
    const claimed = store.tables.get(name)?.claimed;
    if (!source || (claimed && !missing)) return false;
    if (missing && settings.schema === 'manual' && 'code' in chooseKey(source, rules)) return false;
    const { resyncing, checkpoint } = store.record;
    if (!missing && settings.stage === null && !resyncing && (await ports.target.catalog.hasRows(name))) return false;

    const copies = claimed || resyncing || settings.snapshot.mode === 'initial';
    store.transaction(() => {
      store.updateTable(name, { claimed: true, definedAt: head, incomplete: copies });
      if (copies && checkpoint === null) store.updateTable(name, { copy: FRESH_COPY });
      else if (copies) tables.backfill(name, ['copy']);
      if (resyncing && !missing) tables.backfill(name, ['prune']);
    });
    if (!missing || !(await ports.target.editor.create(name, rules.key))) return false;
    log.info({ table: name }, 'Created the table on the target');
    return true;
  }

  #judge(name: string, rules: TableRules, head: Position): Verdict | null {
    const { store, ports, settings, tables, parking } = this.#parts;
    const record = store.tables.get(name);
    const target = ports.target.catalog.tables.get(name);
    // The stream may still hold changes to a table that the source has since dropped or renamed.
    const present = ports.source.catalog.tables.get(name);
    const source = present ?? target;
    if (!record || !source) return null;
    const key = (!present && record.key) || chooseKey(source, rules);
    if ('code' in key) return { held: key };
    if (!target) return null;
    if (!record.claimed) return { held: filledProblem(settings.name, [name]) };
    const misfit = keyMisfit(source, target, key);
    if (misfit) return { held: misfit };

    const keyIsPrimary = present !== undefined && !rules.key && sameNames(source.primaryKey, key);
    if (!present) return { rules, key, keyIsPrimary, drift: [] };
    const { common, drift } = fitColumns(source, target, rules, settings.stamp);
    if (record.key && String(record.key) !== String(key)) {
      tables.backfill(name, PRUNE_AND_COPY);
      store.updateTable(name, { definedAt: head });
      parking.clear(name);
    } else if (record.key && common.some((column) => !record.columns.includes(column))) {
      tables.backfill(name, ['copy']);
    }
    store.updateTable(name, { key, columns: common });
    return { rules, key, keyIsPrimary, drift };
  }
}
