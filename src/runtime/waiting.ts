/** A read-write lock. Waiting exclusive work goes ahead of shared work that arrives later. */
export class ReadWriteLock {
  readonly #sharing = new Set<Promise<unknown>>();
  #lastExclusive: Promise<unknown> = Promise.resolve();

  shared<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#lastExclusive.then(work);
    const leave = () => this.#sharing.delete(ended);
    const ended: Promise<unknown> = result.then(leave, leave);
    this.#sharing.add(ended);
    return result;
  }

  exclusive<T>(work: () => Promise<T>): Promise<T> {
    const result = Promise.all([this.#lastExclusive, ...this.#sharing]).then(work);
    const leave = () => {};
    this.#lastExclusive = result.then(leave, leave);
    return result;
  }
}

/** Lets tasks wait for a condition that others change. */
export class Wakeup {
  readonly #waiters = new Set<() => void>();

  notify(): void {
    for (const check of this.#waiters) check();
  }

  until(condition: () => boolean, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return Promise.reject(signal.reason);
    if (condition()) return Promise.resolve();
    return new Promise((resolve, reject) => {
      const check = () => {
        if (!signal.aborted && !condition()) return;
        this.#waiters.delete(check);
        signal.removeEventListener('abort', check);
        if (signal.aborted) reject(signal.reason);
        else resolve();
      };
      this.#waiters.add(check);
      signal.addEventListener('abort', check);
    });
  }
}

/** The default reason. Making one for each scope would capture a stack, which costs more than the rest of the scope. */
const ENDED: unknown = AbortSignal.abort().reason;

/** A signal that aborts with any of its parents, by hand, or at the end of a `using` block. */
export class Scope extends AbortController implements Disposable {
  constructor(...parents: AbortSignal[]) {
    super();
    for (const parent of parents) {
      if (parent.aborted) this.abort(parent.reason);
      else parent.addEventListener('abort', () => this.abort(parent.reason), { signal: this.signal });
    }
  }

  [Symbol.dispose](): void {
    this.abort(ENDED);
  }
}

/** Stops waiting when the signal aborts; the work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener('abort', abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

export const aborted = (signal: AbortSignal): Promise<void> => new Wakeup().until(() => false, signal).catch(() => {});

export type Task = (signal: AbortSignal) => Promise<unknown>;

/** Runs tasks concurrently. The first failure aborts the others, and is thrown once all have ended. */
export async function together(signal: AbortSignal, tasks: readonly Task[]): Promise<void> {
  using scope = new Scope(signal);
  await Promise.all(tasks.map((task) => task(scope.signal).catch((error) => scope.abort(error))));
  scope.signal.throwIfAborted();
}

export function* chunks<T>(items: readonly T[], size: number): Generator<T[]> {
  for (let start = 0; start < items.length; start += size) yield items.slice(start, start + size);
}

/**
 * Works through the items, at most `width` at once. A worker ends at its first failure, and the others go on. The first
 * failure is thrown once all have ended, so no work outlives the call.
 */
export async function inParallel<T>(
  items: readonly T[],
  width: number,
  work: (item: T) => Promise<void>,
): Promise<void> {
  let next = 0;
  const failures: unknown[] = [];
  const worker = async () => {
    while (next < items.length) await work(items[next++] as T);
  };
  await Promise.all(Array.from({ length: width }, () => worker().catch((error: unknown) => failures.push(error))));
  if (failures.length > 0) throw failures[0];
}
