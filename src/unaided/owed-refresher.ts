import type { Fault } from '../change/fault.ts';
import type { Gate } from '../change/gate.ts';
import { type Key, keyId } from '../change/key.ts';
import type { SinkWriter, Write } from '../change/sink.ts';
import { settleClashes } from '../refresh/clashes.ts';
import type { Reconciler, Reconciliation } from '../refresh/reconciler.ts';
import type { RefreshOutcome, RefreshRequest } from '../refresh/refresher.ts';
import { writeAround } from '../replicate/isolate.ts';
import type { Tables } from '../replicate/tables.ts';
import { clearUnder, writeOf } from './image-writes.ts';
import type { Owing } from './owing.ts';

interface OwedRefresherParts {
  readonly tables: Tables;
  readonly owing: Owing;
  readonly gate: Gate;
  readonly reconciler: Reconciler;
}

/**
 * A refresh with no source: it writes the row's owed image. That is never older than what the lane has written, since
 * each write replaces or removes it, and never ahead of the stream. So it needs no mark.
 */
export class OwedRefresher {
  readonly #parts: OwedRefresherParts;

  constructor(parts: OwedRefresherParts) {
    this.#parts = parts;
  }

  /** Gives the outcomes by key id. The holders of unique values may be any lane's, so all stand still meanwhile. */
  refresh(writer: SinkWriter, request: RefreshRequest): Promise<Map<string, RefreshOutcome>> {
    const { owing, gate, reconciler } = this.#parts;
    const keys = request.items.map(({ key }) => key);
    const outcomes = new Map<string, RefreshOutcome>(keys.map((key) => [keyId(key), 'skipped']));
    const reconciliation = reconciler.begin(request, keys);
    const conclude = (written: readonly Write[], refused: ReadonlyMap<Write, Fault>) => {
      owing.settle(written);
      owing.park(refused);
      reconciliation.end(written);
      for (const { key, row } of written) outcomes.set(keyId(key), row ? 'written' : 'deleted');
      for (const [{ key }, fault] of refused) outcomes.set(keyId(key), fault);
    };
    return gate.exclusive(async () => {
      const writes = await this.#read(keys, request, reconciliation);
      await clearUnder(writer, writes);
      const refused = await writeAround(writer, writes);
      const clashing = [...refused].filter(([, { kind }]) => kind === 'clash').map(([{ key }]) => key);
      conclude(
        writes.filter((write) => !refused.has(write)),
        refused,
      );
      if (clashing.length === 0) return outcomes;
      const settled = await settleClashes(writer, clashing, (some) => this.#read(some, request, reconciliation));
      conclude(settled.written, settled.refused);
      return outcomes;
    });
  }

  async #read(keys: readonly Key[], { table, review }: RefreshRequest, { admit }: Reconciliation): Promise<Write[]> {
    const { tables, owing } = this.#parts;
    const owed = [...owing.rows.find(table, keys.map(keyId)).values()];
    const writes = owed.flatMap(
      ({ image, unusable }) => (unusable ? null : writeOf(tables, { ...image, row: owing.rowOf(image) })) ?? [],
    );
    const allowed: Write[] = [];
    for (const some of Map.groupBy(writes, ({ shape }) => shape).values())
      allowed.push(...(await admit(review ? await review(some) : some)));
    return allowed;
  }
}
