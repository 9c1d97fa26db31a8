import type { Fault } from '../change/fault.ts';
import type { Key } from '../change/key.ts';
import type { KeyedShape } from '../change/table.ts';
import type { Lanes } from '../replicate/lanes.ts';
import type { Refresher } from './refresher.ts';

/** Refreshes each key in its own lane, ahead of the backlog. Gives the faults of the rows that were parked, by key id. */
export type RefreshKeys = (
  shape: KeyedShape,
  keys: readonly Key[],
  mark: boolean,
  signal: AbortSignal,
) => Promise<Map<string, Fault>>;

export function refreshInLanes(lanes: Lanes, refresher: Refresher): RefreshKeys {
  return async (shape, keys, mark, signal) => {
    const parked = await lanes.inLanes(
      shape,
      keys,
      (writer, some) =>
        refresher.refresh(writer, { table: shape.name, items: some.map((key) => ({ key })), mark }, signal),
      signal,
    );
    return new Map(parked.flatMap((some) => [...some]));
  };
}
