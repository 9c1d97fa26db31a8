import { z } from 'zod';
import type { Position } from '../../../model/change.ts';
import { positionDamaged } from './faults.ts';
import { parseGtids } from './gtids.ts';

const coordinates = z.object({
  file: z.string().min(1),
  /** The true offset, also past 4 GiB. */
  offset: z.int().min(4),
  /** When the file was created. This distinguishes it from a later file with the same name. */
  createdS: z.int().optional(),
});

const place = z
  .object({
    flavor: z.enum(['mariadb', 'mysql']),
    /** Whose files `at` is in: MySQL's server_uuid, or MariaDB's server_id. */
    server: z.string(),
    at: coordinates.nullable(),
    gtids: z.string().nullable(),
    /**
     * Set when `at` and `gtids` came from separate queries to a running server, so the GTIDs may lack the last few
     * transactions before `at`. It names the field that is authoritative.
     */
    loose: z.enum(['at', 'gtids']).optional(),
  })
  .refine(({ at, gtids }) => at !== null || gtids !== null);

const fingerprint = z.object({
  gtid: z.string().nullable(),
  timeUs: z.number(),
  /** Whether it runs until a COMMIT without a logged BEGIN. On MariaDB this distinguishes row changes from DDL. */
  begun: z.boolean(),
  /** MariaDB: a checksum of the start of its first statement or rows, exactly as this server logged them. */
  bytes: z.int().nullable(),
  /** MariaDB: checksums of the first rows' table, of how its columns are logged, and of the cells. */
  rows: z.object({ table: z.int(), layout: z.int(), cells: z.int() }).nullable(),
  /** Whose files `at` is in. */
  server: z.string(),
  /** Where the transaction starts. */
  at: coordinates.nullable(),
});

const evidence = z.object({
  /** Changes when the server that was being read restarts, or resets its log. */
  run: z.string(),
  /** A transaction before the place: the last, if the place was reached by reading. Null if the log had none. */
  last: fingerprint.nullable(),
});

const binlogPosition = z.object({
  place,
  /** Identifies the history that `place` belongs to. Missing in a queried head, and in an old checkpoint. */
  evidence: evidence.optional(),
  /** An earlier place, from which every XA transaction that is still prepared at `place` can be read again. */
  restart: place.optional(),
});

export type Coordinates = z.infer<typeof coordinates>;
/** A place between two transactions, by file and offset, by GTIDs, or by both. */
export type BinlogCoordinates = z.infer<typeof place>;
export type Fingerprint = z.infer<typeof fingerprint>;
export type HistoryEvidence = z.infer<typeof evidence>;
/** What a `Position` holds. */
export type BinlogPosition = z.infer<typeof binlogPosition>;

/** Where the first event of a binlog file starts. */
export const FILE_START = 4;

const RECENT_POSITIONS = 64;
/** A cache, because each batch's position is compared several times. */
const recent = new Map<Position, BinlogPosition>();

function remember(position: Position, parsed: BinlogPosition): void {
  if (recent.size === RECENT_POSITIONS) recent.clear();
  recent.set(position, parsed);
}

export function formatPosition(parsed: BinlogPosition): Position {
  const position = JSON.stringify(parsed);
  remember(position, parsed);
  return position;
}

export function parsePosition(position: Position): BinlogPosition {
  let parsed = recent.get(position);
  if (parsed) return parsed;
  try {
    parsed = binlogPosition.parse(JSON.parse(position));
  } catch (cause) {
    throw positionDamaged(cause);
  }
  remember(position, parsed);
  return parsed;
}

// Past 999999 the number grows a digit, so names do not sort as text.
export const fileNumber = (file: string): number => Number(file.slice(file.lastIndexOf('.') + 1));

export function compareCoordinates(a: Coordinates, b: Coordinates): number {
  return a.file === b.file ? a.offset - b.offset : fileNumber(a.file) - fileNumber(b.file);
}

/** False also when the two cannot be compared, as with offsets on two servers. */
export function placeCovers(place: BinlogCoordinates, other: BinlogCoordinates): boolean {
  if (place.flavor !== other.flavor) return false;
  const gtidsDecide = place.loose === 'gtids' && other.gtids !== null;
  if (place.at && other.at && place.server === other.server && !gtidsDecide) {
    return compareCoordinates(place.at, other.at) >= 0;
  }
  if (place.gtids === null || other.gtids === null) return false;
  return parseGtids(place.flavor, place.gtids).covers(parseGtids(other.flavor, other.gtids));
}

export const describeCoordinates = ({ file, offset }: Coordinates): string => `${file}:${offset}`;

export function describePlace({ at, gtids }: BinlogCoordinates): string {
  if (at === null) return `GTID ${gtids || '(none yet)'}`;
  return `${describeCoordinates(at)}${gtids ? ` (GTID ${gtids})` : ''}`;
}
