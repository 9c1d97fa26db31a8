import type { Position } from '../../../model/change.ts';
import type { Catalog } from '../../../ports/catalog.ts';
import type { Snapshot, SnapshotRequest, SnapshotSource } from '../../../ports/snapshot-source.ts';
import { abortable, Scope } from '../../../runtime/waiting.ts';
import { withEvidence } from '../binlog/evidence.ts';
import { readClockUs, readHead, readLogState } from '../binlog/log-status.ts';
import { type BinlogCoordinates, formatPosition, placeCovers } from '../binlog/position.ts';
import { type Connection, onSameServer, type Pool } from '../client/connection.ts';
import { Locks } from './locks.ts';
import { openMariadbViews, openMysqlViews, type Readers, withGtids } from './open-views.ts';
import { unlessDenied } from './privileges.ts';
import { Scanner } from './scanner.ts';

interface MysqlSnapshot extends Snapshot {
  /** Connections that see what the scans see. */
  readonly readers: Pick<Pool, 'use'>;
}

/** Reads a consistent snapshot of a MySQL or MariaDB database, as of one position in its binlog. */
export class MysqlSnapshotSource implements SnapshotSource {
  readonly #pool: Pool;
  readonly #catalog: Catalog;
  readonly #target: Pool | null;

  /** `target` is where the rows will be written. */
  constructor(pool: Pool, catalog: Catalog, target: Pool | null = null) {
    this.#target = target;
    this.#pool = pool;
    this.#catalog = catalog;
  }

  async open(request: SnapshotRequest, signal: AbortSignal): Promise<MysqlSnapshot> {
    // Every connection, and so every lock and view, ends with this scope.
    const scope = new Scope(signal, this.#pool.signal);
    try {
      const { tables, locking } = request;
      const locks = new Locks(this.#pool, request.lockTimeoutMs, scope.signal);
      const readers = await connectReaders(locks, Math.min(request.readers, tables.length));
      const [first] = readers;
      const onMysql = first.server.flavor === 'mysql';
      const restart = await settlePrepared(locks);

      const lock = await this.#lock(locks, first, request);
      const { place, exact } = await (onMysql ? openMysqlViews(readers, lock) : openMariadbViews(readers, lock, locks));
      const timeUs = await readClockUs(first);
      const locked = locking === 'extended';
      if (!locked) {
        await lock?.confirm();
        await lock?.release();
      }
      // This runs after a brief lock is released, because describing many tables is slow.
      const schemas = await abortable(this.#catalog.describe(), scope.signal);
      if (locked) await lock?.confirm();

      const position = await positionOf(first, place, restart, scope.signal);
      await Promise.all(readers.map((reader) => reader.run('SAVEPOINT scan')));
      const scanner = new Scanner({ readers, schemas, locks, locked, signal: scope.signal });
      return {
        position,
        exact,
        timeUs,
        readers: scanner,
        scan: (shape, after) => scanner.scan(shape, after),
        scanPacked: (shape, after, packing) => scanner.scanPacked(shape, after, packing),
        [Symbol.asyncDispose]: async () => {
          await lock?.release();
          scope.abort();
        },
      };
    } catch (error) {
      scope.abort(error);
      throw error;
    }
  }

  async start(lockTimeoutMs: number, signal: AbortSignal): Promise<{ position: Position; timeUs: number }> {
    using scope = new Scope(signal, this.#pool.signal);
    const locks = new Locks(this.#pool, lockTimeoutMs, scope.signal);
    const readers = await connectReaders(locks, 1);
    const [first] = readers;
    const restart = await settlePrepared(locks);
    const timeUs = await readClockUs(first);
    if (first.server.flavor === 'mariadb') {
      const { place } = await openMariadbViews(readers, null, locks);
      return { position: await positionOf(first, place, restart, scope.signal), timeUs };
    }
    const { flavor, server, at, gtids } = await readHead(first);
    const place = { flavor, server, at: gtids === null ? at : null, gtids };
    return { position: await positionOf(first, place, restart, scope.signal), timeUs };
  }

  async #lock(locks: Locks, reader: Connection, { tables, locking, needsExact }: SnapshotRequest) {
    if (locking === 'none' || (locking === 'minimal' && reader.server.flavor === 'mariadb')) return null;
    if (locking === 'minimal' && !needsExact) return locks.stopWritesIfHarmless(tables);
    // Held for the whole copy, the global lock would stop the copy's own writes to a target on this server.
    const onlyTables = locking === 'extended' && (await this.#target?.use((target) => onSameServer(reader, target)));
    return onlyTables ? locks.stopTableWrites(tables) : locks.stopWrites(tables);
  }
}

async function connectReaders(locks: Locks, count: number): Promise<Readers> {
  const connect = async () => {
    const connection = await locks.connectReader();
    await connection.run('SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    // MariaDB frees a copied table's metadata lock only in a session that does not log, which needs BINLOG ADMIN.
    if (connection.server.flavor === 'mariadb') await unlessDenied(connection.run('SET sql_log_bin = 0'));
    return connection;
  };
  // Wait for the first reader only. Snapshots that waited for more while holding some could deadlock.
  const first = await connect();
  return [first, ...(await Promise.all(Array.from({ length: Math.min(count - 1, locks.spareReaders) }, connect)))];
}

/**
 * A prepared XA transaction has its rows in the log, but in no snapshot. This returns coordinates such that every
 * transaction prepared before them has ended. The stream finds the others by reading from there.
 */
async function settlePrepared(locks: Locks): Promise<BinlogCoordinates> {
  const head = await locks.query(readHead);
  await locks.waitForPrepared();
  return head;
}

async function positionOf(
  reader: Connection,
  seen: BinlogCoordinates,
  restart: BinlogCoordinates,
  signal: AbortSignal,
): Promise<Position> {
  const place = await withGtids(reader, seen);
  const bound = await withEvidence(await readLogState(reader), place, signal);
  return formatPosition({ ...bound, restart: placeCovers(restart, place) ? undefined : restart });
}
