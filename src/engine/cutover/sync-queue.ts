import { isFault } from '../../model/fault.ts';
import type { Key } from '../../model/key.ts';
import type { KeyedShape } from '../../model/table.ts';
import { abortable, Scope } from '../../runtime/waiting.ts';
import type { RunDeps } from '../core/run-deps.ts';
import { type ShardRow, type SyncDeps, syncShard } from './force-sync.ts';

interface Call {
  readonly keys: readonly Key[];
  readonly signal: AbortSignal;
  readonly answer: PromiseWithResolvers<ShardRow[]>;
  /** Resolves once the caller has its answer or has given up. */
  readonly over: Promise<unknown>;
}

const BATCH_KEYS = 500;
/** The next batch starts after this long at the latest, so that a slow lane delays only the calls that need it. */
const LONGEST_WAIT_MS = 20;

/**
 * Serves one shard's forceSync calls. Those that arrive while their table is being synced are served together next, so
 * they share reads and commits. A call never joins a batch that has begun, whose read may be older than the call.
 */
export class SyncQueue {
  readonly #deps: SyncDeps & Pick<RunDeps, 'runtime'>;
  /** Has an entry for as long as a table's calls are being served. */
  readonly #waiting = new Map<KeyedShape, Call[]>();

  constructor(deps: SyncDeps & Pick<RunDeps, 'runtime'>) {
    this.#deps = deps;
  }

  /** Returns the rows in the order of the keys, once the target has committed them. */
  sync(shape: KeyedShape, keys: readonly Key[], signal: AbortSignal): Promise<ShardRow[]> {
    const answer = Promise.withResolvers<ShardRow[]>();
    const rows = abortable(answer.promise, signal);
    const call = { keys, signal, answer, over: rows.catch(() => {}) };
    const waiting = this.#waiting.get(shape);
    if (waiting) waiting.push(call);
    else void this.#serveAll(shape, [call]);
    return rows;
  }

  async #serveAll(shape: KeyedShape, waiting: Call[]): Promise<void> {
    this.#waiting.set(shape, waiting);
    while (waiting.length > 0) {
      using turn = new Scope();
      const late = this.#deps.runtime.sleep(LONGEST_WAIT_MS, turn.signal).catch(() => {});
      await Promise.race([this.#serve(shape, takeBatch(waiting)), late]);
    }
    this.#waiting.delete(shape);
  }

  async #serve(shape: KeyedShape, given: readonly Call[]): Promise<void> {
    const calls = given.filter(({ signal }) => !signal.aborted);
    if (calls.length === 0) return;
    using wanted = new Scope();
    void Promise.all(calls.map(({ over }) => over)).then(() => wanted[Symbol.dispose]());
    const open = new Set(calls);
    const takers = calls.flatMap((call) => {
      const rows: ShardRow[] = [];
      let left = call.keys.length;
      return call.keys.map((_, at) => (row: ShardRow) => {
        rows[at] = row;
        if (--left === 0 && open.delete(call)) call.answer.resolve(rows);
      });
    });
    const keys = calls.flatMap((call) => call.keys);
    try {
      await syncShard(this.#deps, shape, keys, (at, row) => takers[at]?.(row), wanted.signal);
    } catch (error) {
      // One caller's key may be the cause, as when a server cannot compare it, and must not fail the other calls.
      const isOfAll = calls.length === 1 || isFault(error, 'transient', 'schema');
      for (const call of open) isOfAll ? call.answer.reject(error) : void this.#serve(shape, [call]);
    }
  }
}

/** Removes the first call, and as many more as fit. */
function takeBatch(waiting: Call[]): Call[] {
  let keys = 0;
  const end = waiting.findIndex((call, at) => {
    keys += call.keys.length;
    return at > 0 && keys > BATCH_KEYS;
  });
  return waiting.splice(0, end < 0 ? waiting.length : end);
}
