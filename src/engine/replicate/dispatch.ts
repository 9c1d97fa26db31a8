import type { Change, PartialChange, WholeChange } from '../../model/change.ts';
import { ChangedCells } from '../../model/changed-cells.ts';
import { type Key, keyOf } from '../../model/key.ts';
import { type KeyedShape, pick, type TableShape } from '../../model/table.ts';
import type { Row } from '../../model/value.ts';
import { EncodedWrite, type QueuedWrite, queuedWrite } from '../core/queued-write.ts';
import type { Tables } from '../core/tables.ts';

interface Dispatched {
  readonly writes: QueuedWrite[];
  /** The last change's version. */
  readonly version: number;
  /** Tables with changes that could not become writes. */
  readonly missed: Set<string>;
}

/** Turns changes into writes by key, and gives each change of a selected table its version. */
export function dispatch(
  changes: readonly Change[],
  lastVersion: number,
  tables: Tables,
  isSelected: (table: string) => boolean,
): Dispatched {
  const writes: QueuedWrite[] = [];
  const missed = new Set<string>();
  const keyedShapes = new Map<TableShape, KeyedShape | null>();
  let version = lastVersion;
  let last: TableShape | undefined;
  let shape: KeyedShape | null | undefined;
  for (const change of changes) {
    if (change.shape !== last) shape = keyedShapes.get(change.shape);
    last = change.shape;
    if (shape === undefined) {
      shape = tables.isWritable(change.shape.name) ? tables.keyed(change.shape) : null;
      keyedShapes.set(change.shape, shape);
    }
    if (!shape && !isSelected(change.shape.name)) continue;
    version = change.timeUs > version ? change.timeUs : version + 1;
    if (shape && change.whole) addWhole(change, shape, version, writes);
    else if (!shape || change.whole || !addPartial(change, shape, version, writes)) missed.add(change.shape.name);
  }
  return { writes, version, missed };
}

function addWhole(change: WholeChange, shape: KeyedShape, version: number, writes: QueuedWrite[]): void {
  const { encoded } = change;
  if (!encoded || mayMove(shape, encoded.changed)) addDecoded(change, shape, version, writes);
  else if (encoded.hasAfter) writes.push(new EncodedWrite(shape, change, version));
  else writes.push(queuedWrite(shape, encoded.pick(shape.key), null, version, 'image'));
}

/** Whether an update may give its row another key or shard. */
function mayMove({ key, routing }: KeyedShape, changed: readonly number[] | undefined): boolean {
  if (changed) for (const index of changed) if (key.includes(index) || routing.includes(index)) return true;
  return false;
}

function addDecoded({ before, after }: WholeChange, shape: KeyedShape, version: number, writes: QueuedWrite[]): void {
  const keepsKey = before !== null && after !== null && sameCells(shape.key, before, after);
  const origin = !keepsKey ? 'insert' : sameCells(shape.routing, before, after) ? 'image' : 'moved';
  if (before && !keepsKey) writes.push(queuedWrite(shape, keyOf(shape, before), null, version, 'image'));
  if (!after) return;
  const changed = before && origin === 'image' ? compare(before, after) : undefined;
  writes.push(queuedWrite(shape, keyOf(shape, after), after, version, origin, changed));
}

const changedCells = new ChangedCells();

function compare(before: Row, after: Row): readonly number[] {
  changedCells.clear();
  for (let index = 0; index < after.length; index++) if (before[index] !== after[index]) changedCells.add(index);
  return changedCells.list;
}

function sameCells(indexes: readonly number[], before: Row, after: Row): boolean {
  for (const index of indexes) if (before[index] !== after[index]) return false;
  return true;
}

/** Returns false if the change lacks part of its key. A key cell that the after image lacks did not change. */
function addPartial(
  { before, after }: PartialChange,
  shape: KeyedShape,
  version: number,
  writes: QueuedWrite[],
): boolean {
  const oldKey = before && pick(before, shape.key);
  const newKey = after && pick(after, shape.key).map((cell, at) => (cell === undefined ? oldKey?.[at] : cell));
  const keys = [oldKey, newKey].filter((key) => key !== null);
  if (keys.some((key) => key.includes(undefined))) return false;
  for (const key of keys) writes.push(queuedWrite(shape, key as Key, null, version, 'unknown'));
  return true;
}
