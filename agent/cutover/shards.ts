import { Fault } from '../../src/change/fault.ts';
import { selectTables } from '../../src/change/selection.ts';
import { Scope } from '../../src/change/waiting.ts';
import type { Supervisor } from '../pipeline/supervisor.ts';
import { sleep } from '../system-runtime.ts';
import { nearest } from '../text/nearest.ts';

/** The shards' stores are in one file, so all of them change or none does. */
export function inAllStores({ shards }: Supervisor, work: () => void): void {
  shards.reduce(
    (inner, { store }) =>
      () =>
        store.transaction(inner),
    work,
  )();
}

/** Every table that some shard has a record of, also those that the source or the config has since lost. */
export const recordedTables = ({ shards }: Supervisor): string[] =>
  [...new Set(shards.flatMap(({ store }) => [...store.tables.keys()]))].sort();

export function presentTables(supervisor: Supervisor): string[] {
  const selection = selectTables(supervisor.config.settings);
  const parts = supervisor.shards.map(({ pipeline }) => pipeline?.parts).find((some) => some?.tables.isSurveyed);
  return recordedTables(supervisor).filter(
    (table) => selection.rulesFor(table) && (parts?.ports.source.catalog.tables.has(table) ?? true),
  );
}

export function unknownTable(supervisor: Supervisor, table: string): Fault {
  const { name } = supervisor.config.settings;
  const close = nearest(table, presentTables(supervisor));
  return new Fault({
    kind: 'fatal',
    code: 'unknown_table',
    message: `Pipeline ${name} has no table ${table}.`,
    next: close === undefined ? `See its tables with \`tandem cutover status ${name}\`.` : `Did you mean ${close}?`,
  });
}

/** Aborts with `reason` after a time, with its parent, or at the end of a `using` block. */
export function within(ms: number, reason: Fault, ...parents: AbortSignal[]): Scope {
  const scope = new Scope(...parents);
  sleep(ms, scope.signal).then(
    () => scope.abort(reason),
    () => {},
  );
  return scope;
}
