import { Fault } from '../../../model/fault.ts';
import type { Schemas, Trigger } from '../../../model/table.ts';
import type { Bytes } from '../../../model/value.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import type { ServerFacts } from '../client/connection.ts';
import type { Result } from '../client/result-reader.ts';
import type { Script } from './script.ts';

const EXECUTED = `(SELECT VARIABLE_VALUE + 0 FROM information_schema.SESSION_STATUS
  WHERE VARIABLE_NAME = 'EXECUTED_TRIGGERS')`;

/**
 * MariaDB counts the triggers that a session runs. MySQL does not, but it withholds the optimizer trace of a statement
 * that ran anything as another user. A trigger runs as its definer, who has TRIGGER and so is another user. With a
 * memory limit of 0 the traces hold only that flag, and setting the limit clears them.
 */
const PARTS = {
  mariadb: { before: `SET @tandem_executed = ${EXECUTED}`, ran: `${EXECUTED} > @tandem_executed`, after: '' },
  mysql: {
    before: `SET optimizer_trace = 'enabled=on', optimizer_trace_max_mem_size = 0, optimizer_trace_offset = 0,
      optimizer_trace_limit = 1000000`,
    ran: '(SELECT MAX(INSUFFICIENT_PRIVILEGES) FROM information_schema.OPTIMIZER_TRACE)',
    after: `, optimizer_trace = 'enabled=off'`,
  },
} as const;

/** Notices which of a transaction's writes ran a trigger, for a user from whom the server hides triggers. */
export class TriggerWatch<T> {
  readonly #script: Script;
  readonly #parts: (typeof PARTS)[ServerFacts['flavor']];
  readonly #watched: T[] = [];

  constructor(script: Script) {
    this.#script = script;
    this.#parts = PARTS[script.connection.server.flavor];
  }

  /** `work` adds the statements of one table to the script. */
  async around(subject: T, work: () => Promise<void>): Promise<void> {
    const { before, ran, after } = this.#parts;
    const at = this.#watched.push(subject) - 1;
    this.#script.add(before);
    await work();
    this.#script.add(`SET @tandem_triggered = IF(${ran}, ${at}, ${at === 0 ? '-1' : '@tandem_triggered'})${after}`);
  }

  /** To be sent after the writes. */
  get statements(): Bytes[] {
    return this.#watched.length > 0 ? ['SELECT @tandem_triggered'] : [];
  }

  /** Takes the results of `statements`, and gives a subject whose statements ran a trigger. */
  triggered([result]: readonly Result[]): T | undefined {
    return result && this.#watched[Number(result.rows[0]?.[0])];
  }
}

/** Repeats a write and rolls it back. Returns whether it still runs a trigger. */
type TriggerProbe = () => Promise<boolean>;

const HIDDEN: readonly Trigger[] = [{ name: '', body: '' }];

/** The tables on which a write ran a trigger that the server hides from this user. All lanes share it. */
export class NoticedTriggers {
  /** Null where the write could not be rolled back, and so must not be repeated. */
  readonly #probes = new Map<string, TriggerProbe | null>();

  note(table: string, probe: TriggerProbe | null): void {
    this.#probes.set(table, probe);
  }

  /** Wraps a catalog so that it shows each of these triggers, for as long as its probe still finds it. */
  shownIn(catalog: Catalog): Catalog {
    let shown: { from: Schemas; tables: Schemas } | undefined;
    const describe = async (only?: string) => {
      const from = await catalog.describe(only);
      for (const [name, probe] of [...this.#probes]) {
        const schema = from.get(name);
        const isStillHidden = schema && !schema.triggers && (!probe || (await probe().catch(keepsNotice)));
        if (!isStillHidden && this.#probes.get(name) === probe) this.#probes.delete(name);
      }
      const marked = from
        .values()
        .map((schema) => (this.#probes.has(schema.name) ? { ...schema, triggers: HIDDEN } : schema));
      shown = { from, tables: this.#probes.size > 0 ? new Map(marked.map((one) => [one.name, one])) : from };
      return shown.tables;
    };
    return {
      describe,
      get tables() {
        return shown?.from === catalog.tables ? shown.tables : catalog.tables;
      },
      hasRows: (table) => catalog.hasRows(table),
      estimateRows: () => catalog.estimateRows(),
      identifiesRows: (table, columns) => catalog.identifiesRows(table, columns),
    };
  }
}

/** Keeps the trigger only after a transient fault. Forgetting one is safe, as the next write is watched too. */
function keepsNotice(error: unknown): boolean {
  if (!(error instanceof Fault)) throw error;
  return error.kind === 'transient';
}
