import type { ServerAddress } from '../../../model/address.ts';
import type { LogBatch, Position } from '../../../model/change.ts';
import { isFault } from '../../../model/fault.ts';
import type { ChangeLog, Wants } from '../../../ports/change-log.ts';
import type { Logger } from '../../../ports/runtime.ts';
import { Scope } from '../../../runtime/waiting.ts';
import { Connection, type Pool } from '../client/connection.ts';
import type { Purpose } from '../client/connection-budget.ts';
import { ServerFault } from '../client/errors.ts';
import { readFoldsCase } from '../schema/mysql-catalog.ts';
import type { AssemblerDeps } from './assembler.ts';
import { type DumpRequest, dump, RUN_BYTES, SILENCE_MS } from './dump.ts';
import { type EventRun, readEvents } from './event-reader.ts';
import { confirmEvidence } from './evidence.ts';
import { binlogDisabled, classifyDumpError, dumpEnded, dumpRefused, serverIdClash, sourceMoved } from './faults.ts';
import { IdleWatch } from './idle-watch.ts';
import { LogClock } from './log-clock.ts';
import {
  filterFault,
  type Head,
  readClockUs,
  readHead,
  readLogState,
  readRetentionMs,
  readServerRun,
  readSnapshotCoordinates,
} from './log-status.ts';
import {
  type BinlogCoordinates,
  compareCoordinates,
  describePlace,
  formatPosition,
  parsePosition,
  placeCovers,
} from './position.ts';
import { PositionTracker } from './position-tracker.ts';
import { planPastCrash, planResume, type ResumePlan } from './resume-plan.ts';
import { DETACHED } from './shared-dump.ts';
import { readShared } from './shared-dumps.ts';
import { findRelays, loadDialect, readReach, StatementInterpreter } from './statement-interpreter.ts';
import { TableIds, TableLayouts } from './table-cache.ts';

interface MysqlChangeLogOptions {
  /** No other reader of the server may use it. */
  readonly serverId: number;
  /** Where large transactions wait for their commit. */
  readonly spoolDir: string;
  readonly log: Logger;
  readonly batchBytes?: number | undefined;
  readonly keepsEncoded?: boolean | undefined;
  /** Readers with one role share the server's dumps. By default it is `stream`. */
  readonly role?: string;
  /** Whether the config accepts a binlog that leaves out other databases. */
  readonly acceptsFilter?: boolean;
  /** While this returns true, each batch holds one transaction, so that the reader can stop at an exact position. */
  readonly isStepping?: () => boolean;
}

/** A change log that reads the binlog of a running MySQL or MariaDB server. */
export class MysqlChangeLog implements ChangeLog {
  readonly #pool: Pool;
  readonly #options: MysqlChangeLogOptions;
  readonly #layouts = new TableLayouts();
  /** Counts unanswered dump requests. One that was delayed in the network evicts its successor when it arrives. */
  #strayRequests = 0;
  /** The silence limit at startup. The server's search can take long, so it doubles after each timeout. */
  #startSilenceMs = SILENCE_MS;
  /** MariaDB: the latest head that is known to be visible, and a later one that is not yet. */
  #visibleHead: Head | null = null;
  #awaitedHead: Head | null = null;

  constructor(pool: Pool, options: MysqlChangeLogOptions) {
    this.#pool = pool;
    this.#options = options;
  }

  async *read(from: Position, wants: Wants, signal: AbortSignal): AsyncGenerator<LogBatch> {
    for (let position = from; ; ) {
      try {
        for await (const batch of this.#readFrom(position, wants, signal)) {
          if (batch.resumable) position = batch.position;
          yield batch;
        }
      } catch (error) {
        if (error !== DETACHED) throw error;
      }
    }
  }

  async *#readFrom(from: Position, wants: Wants, signal: AbortSignal): AsyncGenerator<LogBatch> {
    const saved = parsePosition(from);
    using scope = new Scope(signal, this.#pool.signal);
    let tracker: PositionTracker | undefined;
    const startedMs = performance.now();
    try {
      const connection = await this.#connect(this.#pool.address, 'start', scope.signal);
      const log = await readLogState(connection);
      const plan = await planResume(log, saved);
      const { evidence } = await confirmEvidence(log, saved, scope.signal);
      await this.#refuseFilter(connection);
      tracker = new PositionTracker(plan);
      const history = { evidence, owner: { server: plan.server, version: connection.server.version } };
      const deps = { ...(await this.#assemblerDeps(connection, tracker, wants)), history };
      connection.close();
      this.#options.log.debug({ from: describePlace(saved.place), start: plan.start }, 'Reading the binlog');
      for await (const batch of readEvents(this.#events(log.run, plan, tracker, scope.signal), deps)) {
        scope.signal.throwIfAborted();
        yield batch;
      }
    } catch (error) {
      if (!isFault(error, 'transient') || scope.signal.aborted) throw error;
      this.#pool.closeAll();
      if (tracker?.settled) this.#startSilenceMs = SILENCE_MS;
      else if (tracker && performance.now() - startedMs >= this.#startSilenceMs) this.#startSilenceMs *= 2;
      throw error;
    }
  }

  async head(): Promise<Position> {
    return formatPosition({ place: await this.#pool.use(readHead) });
  }

  async visible(): Promise<Position> {
    return formatPosition({ place: await this.#pool.use((connection) => this.#readVisible(connection)) });
  }

  covers(position: Position, other: Position): boolean {
    return placeCovers(parsePosition(position).place, parsePosition(other).place);
  }

  describe(position: Position): string {
    return describePlace(parsePosition(position).place);
  }

  retentionMs(): Promise<number | null> {
    return this.#pool.use(readRetentionMs);
  }

  /** A restart or failover can give the source a binlog filter long after the pipeline passed its preflight. */
  async #refuseFilter(connection: Connection): Promise<void> {
    const fault = await filterFault(connection, this.#pool.address.database, this.#options.acceptsFilter ?? false);
    if (fault) throw fault;
  }

  async #readVisible(connection: Connection): Promise<BinlogCoordinates> {
    const head = await readHead(connection);
    if (head.flavor === 'mysql') return { ...head, loose: 'gtids' };
    const at = await readSnapshotCoordinates(connection);
    // MariaDB must scan the file to give the GTIDs at an offset, so use those of an earlier head instead.
    if (this.#awaitedHead?.server !== head.server) this.#awaitedHead = null;
    const passed = [head, this.#awaitedHead].find((known) => known && compareCoordinates(at, known.at) >= 0);
    if (passed) this.#visibleHead = passed;
    if (passed || !this.#awaitedHead) this.#awaitedHead = head;
    return { ...head, at, gtids: this.#visibleHead?.server === head.server ? this.#visibleHead.gtids : null };
  }

  async #assemblerDeps(connection: Connection, tracker: PositionTracker, wants: Wants): Promise<AssemblerDeps> {
    const { server } = connection;
    const { database } = this.#pool.address;
    const dialect = await loadDialect(connection);
    const foldsCase = await readFoldsCase(connection);
    const skewMs = (await readClockUs(connection)) / 1000 - performance.now();
    const isOurs = (name: string) => (foldsCase ? name.toLowerCase() === database.toLowerCase() : name === database);
    const nameOf = (owner: string, table: string) => (isOurs(owner) ? table : `${owner}.${table}`);
    const relays = () => this.#pool.use((lent) => findRelays(lent, database));
    const reach = (table: string) => this.#pool.use((lent) => readReach(lent, database, table));
    return {
      tracker,
      clock: new LogClock(() => performance.now() + skewMs, server.flavor === 'mariadb' ? 1000 : 0),
      tables: new TableIds({ layouts: this.#layouts, dialect, nameOf, wants }),
      interpreter: new StatementInterpreter({ database, server, dialect, foldsCase, findRelays: relays, reach, wants }),
      spoolDir: this.#options.spoolDir,
      batchBytes: this.#options.batchBytes,
      keepsEncoded: this.#options.keepsEncoded,
      isStepping: this.#options.isStepping,
    };
  }

  #connect(address: ServerAddress, purpose: Purpose, signal: AbortSignal): Promise<Connection> {
    return Connection.open(address, signal, { silenceMs: this.#startSilenceMs, purpose });
  }

  async *#events(
    run: string,
    plan: ResumePlan,
    tracker: PositionTracker,
    signal: AbortSignal,
  ): AsyncGenerator<EventRun> {
    const { address } = this.#pool;
    const { serverId, role = 'stream', batchBytes = RUN_BYTES } = this.#options;
    const runBytes = Math.min(RUN_BYTES, batchBytes);
    const watch = new IdleWatch(tracker, () => this.#pool.use(readHead));
    const isSettled = () => tracker.settled;
    // A prepared XA transaction is read again from its own place, which may have no offset.
    const knowsOffset = () => tracker.settled && plan.restart === null;
    for (let { start } = plan; ; ) {
      const request = { start, serverId, runBytes, searchSilenceMs: this.#startSilenceMs, isSettled };
      const open = (life: AbortSignal) => this.#dump(run, request, life);
      try {
        for await (const events of readShared(
          { start, serverId, runBytes, address, run, role, open, knowsOffset },
          signal,
        )) {
          yield events;
          if (watch.isStranded()) throw dumpEnded(address, 'it sends heartbeats, but its log ends elsewhere');
        }
      } catch (error) {
        if (classifyDumpError(error) !== 'truncated') throw this.#explain(error, tracker);
        using connection = await this.#connect(address, 'start', signal);
        if ((await readServerRun(connection)) !== run) throw sourceMoved(address);
        const next = await planPastCrash(connection, tracker.place, tracker.at);
        if (!next) throw this.#explain(error, tracker);
        start = next;
      }
    }
  }

  /** Opens a dump. Other pipelines may share it, so this pipeline's outage drills do not apply to it. */
  async *#dump(run: string, request: DumpRequest, signal: AbortSignal): AsyncGenerator<EventRun, never> {
    const { outage: _, ...address } = this.#pool.address;
    using connection = await this.#connect(address, 'log', signal);
    if ((await readServerRun(connection)) !== run) throw sourceMoved(address);
    this.#strayRequests++;
    const events = dump(connection, request);
    const first = await events.next().catch((error: unknown) => {
      // An error from the server is an answer too, so that request cannot arrive later.
      if (error instanceof ServerFault) this.#strayRequests--;
      throw error;
    });
    this.#strayRequests--;
    yield first.value;
    return yield* events;
  }

  #explain(error: unknown, tracker: PositionTracker): unknown {
    const { address } = this.#pool;
    const cause = classifyDumpError(error);
    if (cause === null || !(error instanceof ServerFault)) return error;
    if (cause === 'disabled') return binlogDisabled(address);
    if (cause === 'passing') return dumpEnded(address, error.serverMessage);
    if (cause !== 'evicted') return dumpRefused(describePlace(tracker.place), error.serverMessage);
    if (this.#strayRequests === 0) return serverIdClash(address, this.#options.serverId);
    this.#strayRequests = 0;
    return dumpEnded(address, 'a reader with the same server_id took over, perhaps an earlier attempt of this one');
  }
}
