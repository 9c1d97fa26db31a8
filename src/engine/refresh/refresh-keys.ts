import { distinctKeys, type Key } from '../../model/key.ts';
import type { KeyedShape } from '../../model/table.ts';
import type { SinkWriter } from '../../ports/sink.ts';
import type { Lanes } from '../core/lanes.ts';
import type { Refresher, RefreshOptions, RefreshOutcome } from './refresher.ts';

type Outcomes = Map<string, RefreshOutcome>;

interface Options extends RefreshOptions {
  /** Is given the outcomes of some keys as soon as they are written, while other lanes may still be busy. */
  readonly onSome?: (outcomes: Outcomes) => void;
}

/** Refreshes each key in its own lane, ahead of the backlog. Returns the outcomes by key id. It does not retry. */
export type RefreshKeys = (
  shape: KeyedShape,
  keys: readonly Key[],
  options: Options,
  signal: AbortSignal,
) => Promise<Outcomes>;

type LaneWork = (writer: SinkWriter, keys: Key[]) => Promise<void>;

/** Reads, marks and commits each have a fixed cost, so up to this many keys are not spread over several writers. */
const SHARED_KEYS = 500;

export function refreshInLanes(lanes: Lanes, refresher: Pick<Refresher, 'refresh'>): RefreshKeys {
  return async (shape, keys, { onSome, ...options }, signal) => {
    const outcomes: Outcomes = new Map();
    const refresh: LaneWork = async (writer, some) => {
      const request = { ...options, table: shape.name, items: some.map((key) => ({ key })) };
      const found = await refresher.refresh(writer, request, signal);
      lanes.refreshCount += some.length;
      for (const [id, outcome] of found) outcomes.set(id, outcome);
      onSome?.(found);
    };
    // A sweep can report one row twice, but a batch may hold each key only once.
    await lanes.inLanes(shape, distinctKeys(keys), keys.length <= SHARED_KEYS ? shared(refresh) : refresh, signal);
    return outcomes;
  };
}

/**
 * Lanes that are idle all start their work at the same moment. The first of them then does it for all, while the others
 * wait and so write nothing. No lane waits for one that is busy.
 */
function shared(work: LaneWork): LaneWork {
  let starting: { readonly keys: Key[]; readonly done: Promise<void> } | null = null;
  return (writer, some) => {
    if (!starting) {
      const keys: Key[] = [];
      const start = () => {
        starting = null;
        return work(writer, keys);
      };
      starting = { keys, done: Promise.resolve().then(start) };
    }
    starting.keys.push(...some);
    return starting.done;
  };
}
