import { type LogBatch, type SchemaChange, type TableEffect, tablesOf } from '../../model/change.ts';
import { Fault } from '../../model/fault.ts';
import type { StatementRunner } from '../../ports/catalog.ts';
import type { Logger } from '../../ports/runtime.ts';
import { ignoredColumnsOf } from '../core/ignored-columns.ts';
import type { RunDeps } from '../core/run-deps.ts';
import type { ClashRetries } from './clash-retries.ts';
import { cascadeHidden, needsPerson, statementFailed } from './faults.ts';
import { noteOutsideTables } from './outside-parents.ts';
import { type StatementCursor, type StatementState, statementLedger } from './statement-ledger.ts';
import {
  actingKeys,
  effectsOf,
  keyFromElsewhere,
  orphanedKey,
  outdates,
  type PlanFacts,
  planStatement,
  tradesRows,
} from './statement-plan.ts';
import { forgetSwappedIn, noteWorkingCopies, swappedIn } from './working-copies.ts';

export interface StatementDeps
  extends Pick<
    RunDeps,
    | 'settings'
    | 'selection'
    | 'ports'
    | 'store'
    | 'discovery'
    | 'payloads'
    | 'lock'
    | 'progress'
    | 'checkpoints'
    | 'record'
  > {
  readonly runner: StatementRunner;
  readonly clashes: ClashRetries;
  readonly log: Logger;
}

export interface StatementBatch extends LogBatch {
  /** With `unloggedRows`: what an operator must do, if making the same change on the target is not enough. */
  readonly remedy?: string;
}

type SaveState = (state: StatementState, fingerprint?: string) => Promise<void>;

/** Applies changes that have no row events. No table can be copied again, so each statement runs exactly once. */
export class Statements {
  readonly #deps: StatementDeps;

  constructor(deps: StatementDeps) {
    this.#deps = deps;
  }

  async follow(batch: StatementBatch, cursor: StatementCursor, signal: AbortSignal): Promise<void> {
    await this.#pass(batch, cursor, signal);
    if (batch.schemaChange) this.#refuseHiddenCascades(batch.schemaChange);
  }

  async #pass(batch: StatementBatch, cursor: StatementCursor, signal: AbortSignal): Promise<void> {
    const { store, progress, clashes, checkpoints, discovery, lock, ports, payloads } = this.#deps;
    const { position, schemaChange: change, unloggedRows } = batch;
    const { count, state } = cursor.advance(position);
    if (change && state !== 'done') {
      ignoredColumnsOf(this.#deps).follow(change, position);
      noteWorkingCopies(store, this.#deps.selection, change);
      noteOutsideTables(store, this.#deps.selection, change);
    }
    if (state === 'done' || (change && this.#isIrrelevant(change))) return;
    const ledger = statementLedger(store);
    const saveState: SaveState = (next, fingerprint = '') =>
      checkpoints.saveAfterWrites(() => ledger.update({ position, count, state: next, fingerprint }));
    await progress.drained(signal);
    if (state === 'open') await clashes.settle(signal);
    await checkpoints.save();
    if (!change)
      return state === 'excused' ? saveState('done') : this.#stop(unloggedRows ?? '', saveState, batch.remedy);

    // A new site creates every table in turn, and reading them all each time would take the square of their number.
    const only = createdBy(change);
    const work = async () => {
      await ports.target.catalog.describe(only);
      const effects = await this.#apply(change, state, saveState);
      await this.#complete(effects);
      await this.#followDatabase(change);
      if (effects.some(({ table }) => payloads.rows.hasAny(table))) await ports.target.catalog.describe();
      await checkpoints.saveAfterWrites(() => {
        forgetSwappedIn(store, change);
        const dropped = this.#updateRecords(change, effects, state === 'excused');
        ledger.update({ position, count, state: 'done', fingerprint: '', dropped });
      });
    };
    await discovery.after(
      () => lock.exclusive(work),
      () => true,
      only,
    );
  }

  get #facts(): PlanFacts {
    const { settings, selection, ports, store, runner } = this.#deps;
    const { dropped } = statementLedger(store).value;
    return { mirrors: settings.schema === 'mirror', selection, target: ports.target.catalog, runner, dropped };
  }

  #isIrrelevant(change: SchemaChange): boolean {
    if (change.database || change.changesViews || orphanedKey(change, this.#facts)) return false;
    if (keyFromElsewhere(change, this.#facts)) return false;
    return effectsOf(change, this.#facts).length === 0;
  }

  /** A cascade through a table outside the pipeline cannot be detected, in the log or on the target. */
  #refuseHiddenCascades(change: SchemaChange): void {
    const { store, selection, runner, ports } = this.#deps;
    const ledger = statementLedger(store);
    const known = ledger.value.outsideChildren;
    // The list only grows, so that it is safe to read statements again.
    const added = change.effects
      .filter(({ action }) => action !== 'drop' && action !== 'truncate')
      .filter(({ table }) => !selection.rulesFor(table) && !known.includes(table))
      .filter((effect) => (effect.action === 'rename' ? known.includes(effect.from) : runner.addsCascade(change)))
      .map(({ table }) => table);
    const outsideChildren = [...known, ...added];
    if (added.length > 0) ledger.update({ outsideChildren });
    const hidden = actingKeys(ports.target.catalog.tables, selection).find(
      ({ parent }) => outsideChildren.includes(parent) && !selection.rulesFor(parent),
    );
    if (hidden) throw cascadeHidden(hidden);
  }

  /** Returns the effects that the statement has had on the target's tables. */
  async #apply(change: SchemaChange, state: StatementState, saveState: SaveState): Promise<readonly TableEffect[]> {
    const { runner, store, log } = this.#deps;
    const facts = this.#facts;
    const all = effectsOf(change, facts);
    const fingerprint = () => runner.fingerprint([...new Set(all.flatMap(tablesOf))], tradesRows(all));
    if (state === 'excused') return all;
    if (state === 'running' && (await fingerprint()) !== statementLedger(store).value.fingerprint) return all;

    const plan = await planStatement(change, facts, swappedIn(store, change));
    if (plan.action === 'stop')
      return this.#stop(`With no source, the target cannot follow ${change.summary}, as ${plan.reason}.`, saveState);
    if (all.length > 0) log.info({ statement: change.summary }, 'Schema change');
    try {
      if (plan.action === 'run') {
        await saveState('running', await fingerprint());
        await runner.run(change);
        return plan.effects;
      }
      await saveState('open');
      for (const { action, table } of plan.effects.filter((effect) => facts.target.tables.has(effect.table))) {
        if (action === 'truncate') await runner.truncate(table);
        else if (facts.mirrors) await runner.drop(table);
      }
      // A table that was dropped just before a crash is known only by its record.
      const gone = change.database === 'dropped' ? [...store.tables.keys()] : [];
      return [...plan.effects, ...gone.map((table): TableEffect => ({ action: 'drop', table }))];
    } catch (error) {
      // After a lost connection the statement may have run. The fingerprint shows that at the next try.
      if (!(error instanceof Fault) || error.kind === 'transient' || !isRefusal(error)) throw error;
      await saveState('open');
      throw statementFailed(change.summary, error);
    }
  }

  async #stop(cause: string, saveState: SaveState, remedy?: string): Promise<never> {
    await saveState('stuck');
    throw needsPerson(cause, remedy);
  }

  async #complete(effects: readonly TableEffect[]): Promise<void> {
    const { runner, selection } = this.#deps;
    for (const { action, table } of effects) {
      const rules = selection.rulesFor(table);
      const isRedefined =
        this.#facts.mirrors && action !== 'drop' && action !== 'truncate' && rules?.ignoreColumns.length;
      if (rules && (action === 'create' || isRedefined)) await runner.complete(table, rules.key);
    }
  }

  /** Views and defaults hold no rows, so it is safe to set them more than once. */
  async #followDatabase(change: SchemaChange): Promise<void> {
    const { runner, selection, log, record } = this.#deps;
    const { mirrors, target } = this.#facts;
    if (change.database && (mirrors || target.tables.size === 0)) await runner.run(change);
    if (!mirrors || !change.changesViews || change.effects.length > 0) return;
    const failure = await runner.runOnViews(change, (view) => selection.rulesFor(view) !== null);
    if (failure === null) return;
    log.warn({ code: 'view_not_mirrored' }, failure);
    record(failure);
  }

  /** Updates the table records and parked rows for the statement. Returns the tables that are dropped but kept. */
  #updateRecords({ summary }: SchemaChange, effects: readonly TableEffect[], byHand: boolean): string[] {
    const { store, payloads } = this.#deps;
    const dropped = new Set(this.#facts.dropped);
    for (const effect of effects) {
      const { action, table } = effect;
      if (action === 'drop' && !this.#facts.mirrors && !byHand) dropped.add(table);
      else if (action !== 'alter') dropped.delete(table);
      if (action === 'drop' || action === 'truncate') payloads.clear(table);
      if (action === 'drop' && !dropped.has(table)) store.forgetTable(table);
      if (action === 'create') store.updateTable(table, { claimed: true, key: null });
      if (action === 'rename') {
        store.updateTable(table, { ...store.tables.get(effect.from), claimed: true });
        store.forgetTable(effect.from);
        payloads.rename(effect.from, table);
      }
      if (action !== 'alter' || effect.changes === 'nothing') continue;
      payloads.outdate(table, summary, (image) => outdates(effect, image, this.#facts.target.tables.get(table)));
    }
    return [...dropped];
  }
}

/** The table that the statement creates, if it concerns no other. */
function createdBy({ effects }: SchemaChange): string | undefined {
  const [first] = effects;
  return effects.length === 1 && first?.action === 'create' && first.like === null ? first.table : undefined;
}

/** False if the lease or the state was lost, after which nothing more may be saved. */
const isRefusal = ({ code }: Fault): boolean => !/^(lease_|state_|target_reconnected)/.test(code);
