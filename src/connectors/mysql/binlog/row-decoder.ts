import type { Change } from '../../../model/change.ts';
import { Fault } from '../../../model/fault.ts';
import { CELL_OVERHEAD_BYTES, type Row, type Value } from '../../../model/value.ts';
import { ByteReader, type CellReader, Damage, damageFault, isBitSet, MAX_EVENT_BYTES } from './cells/byte-reader.ts';
import { applyJsonDiffs } from './cells/json-diff.ts';
import { inflate } from './cells/strings.ts';
import { EncodedChange } from './encoded-change.ts';
import { TABLE_ID_BYTES } from './events.ts';
import type { TableMap } from './table-map.ts';

interface Layout {
  readonly hasBefore: boolean;
  readonly hasAfter: boolean;
  /** Version 2 events have a block of extra data in their head. */
  readonly hasExtra: boolean;
  readonly compressed: boolean;
}

/** Each group of three types is an insert, an update and a delete. */
const group = (first: number, hasExtra: boolean, compressed: boolean): [number, Layout][] =>
  [0, 1, 2].map((at) => [first + at, { hasBefore: at > 0, hasAfter: at < 2, hasExtra, compressed }]);

const PARTIAL_UPDATE = 39;

export const ROWS_LAYOUTS = new Map<number, Layout>([
  ...group(23, false, false),
  ...group(30, true, false),
  ...group(166, false, true),
  ...group(169, true, true),
  [PARTIAL_UPDATE, { hasBefore: true, hasAfter: true, hasExtra: true, compressed: false }],
]);

const NO_FOREIGN_KEY_CHECKS = 2;
const JSON_DIFFS_OPTION = 1;
const CHANGE_OVERHEAD_BYTES = 64;

type Image = (Value | undefined)[];

/**
 * Appends the changes of one rows event, all or none, and gives roughly their size in memory. `body` is the event
 * without its header and checksum, and must never be overwritten.
 */
export function decodeRows(
  map: TableMap,
  type: number,
  body: ByteReader,
  timeUs: number,
  out: Change[],
  keepsEncoded = false,
): number {
  if (body.end - body.start > MAX_EVENT_BYTES) throw tooLarge(map.shape.name, body.end - body.start);
  const lengthBefore = out.length;
  try {
    const bytes = readEvent(map, type, body, timeUs, out);
    if (!keepsEncoded) for (let at = lengthBefore; at < out.length; at++) out[at] = decoded(out[at] as Change);
    return bytes;
  } catch (error) {
    out.length = lengthBefore;
    throw damageFault(error, `a change to table ${map.shape.name}`);
  }
}

function decoded(change: Change): Change {
  if (!change.encoded) return change;
  const { whole, shape, before, after, timeUs, skipsCascades } = change;
  return skipsCascades
    ? { whole, shape, before, after, timeUs, skipsCascades }
    : { whole, shape, before, after, timeUs };
}

function readEvent(map: TableMap, type: number, head: ByteReader, timeUs: number, out: Change[]): number {
  const { shape, readers } = map;
  const layout = ROWS_LAYOUTS.get(type);
  if (!layout) throw new Damage(`its type, ${type}, holds no rows`);
  head.take(TABLE_ID_BYTES);
  const skipsCascades = (head.littleEndian(2) & NO_FOREIGN_KEY_CHECKS) !== 0 && layout.hasBefore;
  if (layout.hasExtra) head.take(head.littleEndian(2) - 2);
  if (head.packed() !== readers.length) throw new Damage('it has another number of columns than its table map');
  const inBefore = layout.hasBefore ? loggedColumns(head, readers.length) : null;
  const inAfter = layout.hasAfter ? loggedColumns(head, readers.length) : null;
  const full = (inBefore === null || inBefore === ALL) && (inAfter === null || inAfter === ALL);

  const cursor = layout.compressed ? new ByteReader(inflate(head.subarray(head.end - head.at), MAX_EVENT_BYTES)) : head;
  const lengthBefore = out.length;
  const hasKnownSizes = full && map.sizes !== null && type !== PARTIAL_UPDATE;
  // An insert of nothing but defaults can be logged as one row of no bytes.
  do {
    if (hasKnownSizes) {
      const change = new EncodedChange(map, cursor, layout, timeUs);
      if (skipsCascades) change.skipsCascades = true;
      out.push(change);
      continue;
    }
    const start = cursor.at;
    const before = inBefore && readImage(cursor, readers, inBefore);
    const after =
      inAfter && readImage(cursor, type === PARTIAL_UPDATE ? diffReaders(cursor, map, before) : readers, inAfter);
    if (cursor.at === start && !cursor.done) throw new Damage('it has rows with no columns');
    const whole = full && !(type === PARTIAL_UPDATE && after?.includes(undefined));
    const facts = { shape, timeUs, ...(skipsCascades && { skipsCascades }) };
    out.push(
      whole
        ? { whole, before: before as Row | null, after: after as Row | null, ...facts }
        : { whole, before, after, ...facts },
    );
  } while (!cursor.done);

  const changes = out.length - lengthBefore;
  const cells = readers.length * (inBefore && inAfter ? 2 : 1);
  return (
    cursor.end - cursor.start + cursor.grownBytes + changes * (CHANGE_OVERHEAD_BYTES + cells * CELL_OVERHEAD_BYTES)
  );
}

/** Stands for every column of the table, which is the usual case. */
const ALL: readonly number[] = [];

/** The indexes of the columns that an image holds. */
function loggedColumns(cursor: ByteReader, columns: number): readonly number[] {
  const bitmapAt = cursor.take((columns + 7) >> 3);
  let leading = 0;
  while (leading < columns && isBitSet(cursor.buffer, bitmapAt, leading)) leading++;
  if (leading === columns) return ALL;
  const logged: number[] = [];
  for (let index = 0; index < columns; index++) if (isBitSet(cursor.buffer, bitmapAt, index)) logged.push(index);
  return logged;
}

type ImageReader = CellReader | ((cursor: ByteReader) => Value | undefined);

/** A bitmap of the NULLs among the logged columns, then the other cells. */
function readImage(cursor: ByteReader, readers: readonly ImageReader[], logged: readonly number[]): Image {
  const all = logged === ALL;
  const count = all ? readers.length : logged.length;
  const nullsAt = cursor.take((count + 7) >> 3);
  const image: Image = new Array(readers.length);
  if (!all) image.fill(undefined);
  for (let place = 0; place < count; place++) {
    const index = all ? place : (logged[place] as number);
    image[index] = isBitSet(cursor.buffer, nullsAt, place) ? null : (readers[index] as ImageReader)(cursor);
  }
  return image;
}

/** Reads which JSON cells of the coming image are diffs: a bit for each JSON column, logged or not. */
function diffReaders(cursor: ByteReader, { shape, readers }: TableMap, before: Image | null): readonly ImageReader[] {
  const options = cursor.packed();
  if (options === 0) return readers;
  if (options !== JSON_DIFFS_OPTION) throw new Damage(`it has the unknown value options ${options}`);
  const jsonColumns = shape.columns.flatMap((column, index) => (column.kind === 'json' ? [index] : []));
  const bitmapAt = cursor.take((jsonColumns.length + 7) >> 3);
  const mixed: ImageReader[] = [...readers];
  for (const [bit, index] of jsonColumns.entries()) {
    if (isBitSet(cursor.buffer, bitmapAt, bit)) mixed[index] = () => applyJsonDiffs(cursor, before?.[index]);
  }
  return mixed;
}

const tooLarge = (table: string, bytes: number) =>
  new Fault({
    kind: 'gap',
    code: 'row_too_large',
    message: `A change to table ${table} takes ${bytes} bytes in the binlog, and Tandem reads at most ${MAX_EVENT_BYTES}.`,
    next: `Leave ${table} out of the pipeline's tables and run \`tandem reload\`. Or make that row smaller.`,
    recovery: 'resync',
  });
