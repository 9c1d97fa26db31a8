import type { Catalog } from '../../src/change/catalog.ts';
import {
  type Change,
  type LogBatch,
  type SchemaChange,
  type TableEffect,
  tablesOf,
} from '../../src/change/change-log.ts';
import { isScratchName, type Selection } from '../../src/change/selection.ts';
import { findColumn } from '../../src/change/table.ts';
import { type Part, topicOf } from '../../src/kafka/consume/position.ts';
import type { Interruption } from '../../src/kafka/consume/translator.ts';
import type { FetchedRecord } from '../../src/kafka/wire/record-batch.ts';
import type { TeamParts } from '../../src/replicate/group-ports.ts';
import { type BackfillStep, PRUNE_AND_COPY } from '../../src/replicate/tables.ts';
import { cannotWrite, tableMissing } from '../../src/unaided/faults.ts';
import { statementLedger } from '../../src/unaided/statement-ledger.ts';
import { noteWorkingCopies, swappedIn } from '../../src/unaided/working-copies.ts';
import { oweLevels } from './debts.ts';
import type { Kit } from './kit.ts';
import { messageSighting } from './parked-note.ts';

interface InterruptionParts {
  readonly kit: Kit;
  readonly parts: TeamParts;
  readonly selection: Selection;
  readonly catalog: Catalog;
  readonly onStray: (changes: readonly Change[]) => void;
}

const STRAY =
  'The row of this message has changes in another partition too, and the two are in no order. All are applied, but an older one may have won. Compare the row by hand, or give the pipeline a source.';
const LOG_EVERY_MS = 60_000;

/** Deals with the messages that are more than changes to rows. */
export class Interruptions {
  readonly #parts: InterruptionParts;
  #loggedMs = -Infinity;

  constructor(parts: InterruptionParts) {
    this.#parts = parts;
  }

  /** Gives a statement that the engine must follow or stop at. */
  deal(part: Part, record: FetchedRecord, found: Interruption): Partial<LogBatch> | null {
    const { kit, onStray } = this.#parts;
    if (found.kind === 'statement') {
      const batch = kit.hasSource
        ? this.#level(found.change)
        : this.#withoutSource(part, found.change, found.isAmongRows);
      if (batch) this.#meet(`${part}@${record.offset}`);
      return batch;
    }
    // A source that lacks the table has dropped it since.
    if (found.kind === 'unknown_table' && !kit.hasSource) throw cannotWrite(tableMissing(found.table));
    if (found.kind === 'unreadable') this.#park(part, record, found.table, found.error);
    if (found.kind === 'stray' && kit.hasSource) onStray(found.changes);
    else if (found.kind === 'stray') this.#park(part, record, found.table, STRAY);
    return null;
  }

  /** An operator's `resume` excuses one statement, which another agent may have gone past since. */
  #meet(statement: string): void {
    const { record, store } = this.#parts.kit;
    if (record.value.statement === statement) return;
    statementLedger(store).update({ state: 'done' });
    record.update({ statement });
  }

  #park(part: Part, record: FetchedRecord, table: string | null, error: string): void {
    const { kit, parts } = this.#parts;
    const { runtime, store } = kit;
    if (table !== null && parts.tables.stageOf(table) === 'off') return;
    // The checkpoint's own commit syncs it.
    store.database.unsynced(() => parts.parking.raise(table ?? topicOf(part), [messageSighting(part, record, error)]));
    if (runtime.nowMs() < this.#loggedMs + LOG_EVERY_MS) return;
    this.#loggedMs = runtime.nowMs();
    const next = 'See it with `tandem dlq list --reason unreadable`.';
    runtime.log.warn({ partition: part, offset: record.offset, next }, 'Parked a message');
  }

  #effectsOf({ effects, database }: SchemaChange): TableEffect[] {
    const { selection, kit } = this.#parts;
    const all = database === 'dropped' ? [...kit.store.tables.keys()] : [];
    return [...effects, ...all.map((table): TableEffect => ({ action: 'drop', table }))].filter((effect) =>
      tablesOf(effect).some((table) => selection.rulesFor(table)),
    );
  }

  #level(change: SchemaChange): null {
    const { kit, parts } = this.#parts;
    const levels = this.#effectsOf(change).flatMap((effect) => {
      const steps = stepsAfter(effect, kit.store.tables.get(effect.table)?.key ?? []);
      return steps.length > 0 ? tablesOf(effect).map((table) => [table, steps] as const) : [];
    });
    if (levels.length === 0) return null;
    parts.watches.touchAll();
    oweLevels(kit, levels);
    kit.runtime.log.info({ statement: change.summary }, 'Schema change');
    return null;
  }

  /** Only a TRUNCATE is followed, and only where it is in order with its table's rows. */
  #withoutSource(part: Part, change: SchemaChange, isAmongRows: boolean): Partial<LogBatch> | null {
    const { kit, catalog, selection } = this.#parts;
    noteWorkingCopies(kit.store, selection, change);
    const isSwap = change.effects.every((one) => one.action === 'rename' && tablesOf(one).some(isScratchName));
    const telling = this.#effectsOf(change).filter((effect) => {
      const schema = tablesOf(effect)
        .map((table) => catalog.tables.get(table))
        .find(Boolean);
      if (!schema || effect.action === 'create') return false;
      if (effect.action !== 'alter') return true;
      return effect.changes === 'rows' || effect.refilled?.some((name) => findColumn(schema, name));
    });
    if (telling.length === 0) return null;
    if (isSwap) {
      // The engine judges a swap by the ALTERs of its working copy, and writes nothing for it.
      if (swappedIn(kit.store, change).length > 0) return { schemaChange: change };
      const unloggedRows = `With no source, the target cannot follow ${change.summary}, as this agent has not read the ALTER of the table that it swaps in, which may have changed values.`;
      return { unloggedRows };
    }
    const isInOrder = isAmongRows ? !kit.topics.hasSiblings(part) : kit.topics.parts.length === 1;
    const empties = telling.every(({ action }) => action === 'truncate');
    if (empties && isInOrder) return { schemaChange: change };
    const why = empties ? "it is in no order with other partitions' rows" : 'it changes rows with no message for them';
    return { unloggedRows: `With no source, the target cannot follow ${change.summary}, as ${why}.` };
  }
}

function stepsAfter(effect: TableEffect, key: readonly string[]): readonly BackfillStep[] {
  if (effect.action === 'create') return [];
  if (effect.action !== 'alter' || effect.changes === 'rows') return PRUNE_AND_COPY;
  const refills = effect.refilled?.some((name) => key.some((own) => own.toLowerCase() === name.toLowerCase()));
  return refills ? PRUNE_AND_COPY : effect.changes === 'values' ? ['copy'] : [];
}
