import type { LogBatch, SchemaChange } from '../../../model/change.ts';
import type { Bytes } from '../../../model/value.ts';
import { Batcher, type DueBatches } from './batcher.ts';
import { canIgnore, EVENT, eventType, HEADER_BYTES, isRows, MalformedEvent, readXaPrepare } from './events.ts';
import { incident, unknownEvent } from './faults.ts';
import { Fingerprinter, type LogOwner } from './fingerprint.ts';
import { readTransactionStart, type TransactionStart } from './gtid-event.ts';
import { HeldRows } from './held-rows.ts';
import type { LogClock } from './log-clock.ts';
import { unpackPayload } from './payload-event.ts';
import { describeCoordinates, formatPosition, type HistoryEvidence } from './position.ts';
import type { PositionTracker } from './position-tracker.ts';
import { PreparedTransactions } from './prepared.ts';
import { readControl, readSession, readSql } from './query-event.ts';
import { joinUnlogged, type StatementInterpreter, type Unlogged } from './statement-interpreter.ts';
import type { TableIds } from './table-cache.ts';

export interface AssemblerDeps {
  readonly tracker: PositionTracker;
  readonly clock: LogClock;
  readonly tables: TableIds;
  readonly interpreter: StatementInterpreter;
  readonly spoolDir: string;
  readonly batchBytes?: number | undefined;
  readonly keepsEncoded?: boolean | undefined;
  /** The evidence that positions carry until a transaction has been read. Omitted when there is no server.  */
  readonly history?: { readonly evidence: HistoryEvidence; readonly owner: LogOwner };
  /** While this returns true, no batch holds more than one transaction. */
  readonly isStepping?: (() => boolean) | undefined;
}

interface OpenTransaction {
  readonly opening: TransactionStart;
  /** The transaction was already delivered. It is read again only in case it ends in an XA PREPARE. */
  readonly repeated: boolean;
  readonly schemaChanges: SchemaChange[];
  unlogged: Unlogged | null;
  readonly fingerprinter: Fingerprinter | null;
  /** Whether it runs until a COMMIT; otherwise it is one statement. */
  begun: boolean;
  /** Whether its rows must be kept, because they may still be delivered. */
  holdsRows: boolean;
  readonly timeUs: number;
  bytes: number;
}

/** Groups events into transactions, and lets through only those that commit. */
export class Assembler implements Disposable {
  readonly batcher: Batcher;
  readonly #deps: AssemblerDeps;
  readonly #prepared = new PreparedTransactions();
  /** Each prepared transaction's statement-logged changes. No read can see them until it commits. */
  readonly #preparedUnlogged = new Map<string, Unlogged>();
  #open: OpenTransaction | null = null;
  #last: Fingerprinter | null = null;
  #rows: HeldRows;

  constructor(deps: AssemblerDeps) {
    const { tracker, clock, batchBytes } = deps;
    this.#deps = deps;
    this.#rows = new HeldRows(this.#deps);
    const position = () =>
      formatPosition({
        place: tracker.place,
        evidence: this.#evidence,
        restart: tracker.restart ?? this.#prepared.restart ?? undefined,
      });
    this.batcher = new Batcher(clock, position, batchBytes);
  }

  get inTransaction(): boolean {
    return this.#open !== null;
  }

  take(event: Buffer, end: number): DueBatches {
    const type = eventType(event);
    if (this.#open) this.#open.bytes += event.length;
    switch (type) {
      case EVENT.domainGtid:
      case EVENT.gtid:
      case EVENT.anonymousGtid:
      case EVENT.taggedGtid:
        return this.#begin(readTransactionStart(event, end), event.length);
      case EVENT.tableMap:
        this.#current.fingerprinter?.takeTableMap(event);
        if (this.#current.holdsRows) this.#deps.tables.bind(event, end);
        return null;
      case EVENT.xid:
        return this.#end(this.#rows);
      case EVENT.query:
      case EVENT.compressedQuery:
      case EVENT.executeLoadQuery:
        return this.#takeQuery(event, end);
      case EVENT.xaPrepare:
        return this.#prepare(readXaPrepare(event.subarray(HEADER_BYTES, end)));
      case EVENT.transactionPayload:
        return this.#takePayload(event.subarray(HEADER_BYTES, end));
      default:
        if (isRows(type)) this.#takeRows(type, event, end);
        else if (!canIgnore(event) || type === EVENT.incident) this.#refuse(type);
        return null;
    }
  }

  /** Returns the gathered transactions, and the progress of the open one. */
  flush(): LogBatch | null {
    return this.batcher.flush(this.#open);
  }

  /** Drops the open transaction. A transaction that a crash cut off has no end event, and was rolled back. */
  abandon(): void {
    this.#open = null;
    this.#rows[Symbol.dispose]();
  }

  [Symbol.dispose](): void {
    this.abandon();
    this.#prepared[Symbol.dispose]();
  }

  get #current(): OpenTransaction {
    if (!this.#open) throw new MalformedEvent('an event lies outside any transaction');
    return this.#open;
  }

  get #evidence(): HistoryEvidence | undefined {
    const evidence = this.#deps.history?.evidence;
    return evidence && this.#last ? { run: evidence.run, last: this.#last.fingerprint } : evidence;
  }

  get #where(): string {
    return describeCoordinates(this.#deps.tracker.at);
  }

  #begin(opening: TransactionStart, eventBytes: number): null {
    // A crash also ends the file. So a missing end within one file means that a commit was lost in transit.
    if (this.#open?.begun || this.#rows.spool.bytes > 0) {
      throw new MalformedEvent('a transaction starts before the last one has ended');
    }
    const { tracker, history } = this.#deps;
    const repeated = tracker.repeats(opening.gtid);
    const { file, offset } = tracker.at;
    const fingerprinter = history
      ? new Fingerprinter(opening, history.owner, { file, offset: offset - eventBytes })
      : null;
    const { begun, timeUs, preparesXa } = opening;
    this.#deps.tables.nextTransaction();
    this.#open = {
      opening,
      repeated,
      fingerprinter,
      schemaChanges: [],
      unlogged: null,
      begun,
      holdsRows: !repeated || preparesXa,
      timeUs,
      bytes: 0,
    };
    return null;
  }

  #takeRows(type: number, event: Buffer, end: number): void {
    this.#current.fingerprinter?.takeChange(event, end);
    const map = this.#current.holdsRows ? this.#deps.tables.mapOf(event) : null;
    if (map) this.#rows.add(map, type, event, HEADER_BYTES, end);
  }

  #takeQuery(event: Buffer, end: number): DueBatches {
    const sql = readSql(event, end);
    const open = this.#current;
    const control = readControl(sql);
    switch (control?.verb) {
      case undefined:
        open.fingerprinter?.takeChange(event, end);
        return this.#takeStatement(open, event, sql);
      case 'begin':
      case 'xa-start':
        open.begun = true;
        open.holdsRows ||= control.verb === 'xa-start';
        return null;
      case 'commit':
        return this.#end(this.#rows);
      case 'rollback':
        open.schemaChanges.length = 0;
        return this.#end(null);
      case 'savepoint':
        this.#rows.savepoint(control.name);
        return null;
      case 'rollback-to':
        this.#rows.rollBackTo(control.name);
        return null;
      case 'xa-end':
        return null;
      case 'xa-commit':
      case 'xa-rollback':
        return this.#endPrepared(control.id, control.verb === 'xa-commit');
    }
  }

  async *#takeStatement(open: OpenTransaction, event: Buffer, sql: Bytes): AsyncGenerator<LogBatch> {
    if (open.holdsRows && !open.opening.tentative) {
      const { change, unlogged } = await this.#deps.interpreter.interpret(sql, readSession(event), this.#where);
      if (unlogged) open.unlogged = joinUnlogged(open.unlogged, unlogged);
      if (change) open.schemaChanges.push(change);
    }
    if (!open.begun) yield* this.#end(null) ?? [];
  }

  async *#takePayload(body: Buffer): AsyncGenerator<LogBatch> {
    const open = this.#current;
    open.bytes = 0;
    for await (const events of unpackPayload(body)) {
      for (const event of events) {
        if (eventType(event) === EVENT.transactionPayload) throw new MalformedEvent('compressed transactions nest');
        const due = this.take(event, event.length);
        if (due) yield* due;
      }
      const progress = this.#open && this.flush();
      if (progress) yield progress;
    }
  }

  #prepare({ id, onePhase }: { id: string; onePhase: boolean }): DueBatches {
    if (onePhase) return this.#end(this.#rows);
    const { tracker } = this.#deps;
    this.#prepared.add(id, this.#rows, tracker.restart ?? tracker.place);
    this.#rows = new HeldRows(this.#deps);
    const open = this.#current;
    if (open.unlogged) this.#preparedUnlogged.set(id, open.unlogged);
    open.unlogged = null;
    return this.#end(null);
  }

  #endPrepared(id: string, commits: boolean): DueBatches {
    const rows = this.#prepared.find(id);
    const wanted = commits && !this.#current.repeated;
    if (!wanted) rows?.[Symbol.dispose]();
    const unseen = `XA transaction ${id} committed at ${this.#where}, but was prepared before the log that was read.`;
    // Even a rollback keeps the changes that a statement made to a non-transactional table.
    this.#current.unlogged =
      wanted && !rows ? { cause: unseen, tables: null } : (this.#preparedUnlogged.get(id) ?? null);
    this.#preparedUnlogged.delete(id);
    return this.#end(wanted ? rows : null, id);
  }

  #end(rows: HeldRows | null, xaId: string | null = null): DueBatches {
    const { opening, repeated, fingerprinter, schemaChanges, unlogged, timeUs } = this.#current;
    const { tracker } = this.#deps;
    const advance = () => {
      if (xaId !== null) this.#prepared.forget(xaId);
      if (!repeated) {
        tracker.addTransaction(opening.gtid);
        this.#last = fingerprinter;
      }
      tracker.markBoundary();
    };
    this.#open = null;
    if (rows !== this.#rows || repeated) this.#rows[Symbol.dispose]();
    const due = this.batcher.add({ timeUs, rows, schemaChanges, unlogged: repeated ? null : unlogged, advance });
    return due ?? (this.#deps.isStepping?.() ? this.batcher.flushed() : null);
  }

  #refuse(type: number): void {
    const { tracker } = this.#deps;
    const open = this.#open;
    if (open ? open.holdsRows : !tracker.repeats(null)) {
      throw type === EVENT.incident ? incident(this.#where) : unknownEvent(this.#where, type);
    }
    if (open && !open.begun && type === EVENT.incident) this.#end(null);
  }
}
