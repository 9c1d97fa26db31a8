import { BSON, type ClientSession, type Document, Long, Timestamp } from 'mongodb';
import { z } from 'zod';
import { abortable } from '../../runtime/waiting.ts';
import { EVENT_FIELDS, type Event, parseEvent, timeOfEvent } from './events.ts';
import type { Link } from './link.ts';
import type { ClusterTime, OplogPosition } from './position.ts';
import {
  asDocument,
  bytesOf,
  type Element,
  fieldsOf,
  int64Of,
  named,
  required,
  stringOf,
  unreadable,
} from './values/elements.ts';

/** How long the server waits for an event. `wait` on a quiet database can take this long. */
const HEARTBEAT_MS = 200;
const [FIRST_PAGE_EVENTS, PAGE_EVENTS] = [100, 2000];
/** The server would fill a page with up to 16 MB, which stays in memory until its last event is written. */
const PAGE_BYTES = 2 * 2 ** 20;
/** A transaction's events are buffered until it is complete, or until they reach this size. */
const MAX_BUFFERED_BYTES = 4 * 2 ** 20;

/** An update event has its document only if the collection keeps post-images. */
const STREAM_OPTIONS = { showExpandedEvents: true, fullDocument: 'whenAvailable' };

const ANSWER = z.object({ cursor: z.instanceof(Buffer) });

export interface EventBatch {
  readonly events: readonly Event[];
  /** A position at or after the last event. Null while that event's transaction may have more to come. */
  readonly end: { readonly time: ClusterTime; readonly token: Buffer } | null;
}

/**
 * Yields the database's events after a position, in batches that end between transactions. No event is marked as the
 * last of its transaction. The end shows only when the server runs out of events or reaches a later time.
 */
export async function* eventBatches(link: Link, from: OplogPosition, signal: AbortSignal): AsyncGenerator<EventBatch> {
  using cursor = new StreamCursor(link, from, PAGE_EVENTS);
  let buffered: Event[] = [];
  let isOpen = false;
  let ahead: Promise<Page> | null = null;
  for (;;) {
    const page: Page = await abortable(ahead ?? cursor.next(isOpen ? 1 : HEARTBEAT_MS), signal);
    // In a backlog, the server makes the next page while this one is written.
    ahead = page.isFull ? cursor.next(1) : null;
    ahead?.catch(() => {});
    const events = buffered.concat(page.events.filter(({ time }) => time > from.time));
    isOpen = page.lastEventTime === page.time;
    const tail = isOpen ? events.filter(({ time }) => time === page.time) : [];
    buffered = tail.reduce((bytes, event) => bytes + event.bytes, 0) < MAX_BUFFERED_BYTES ? tail : [];
    const whole = events.slice(0, events.length - tail.length);
    const end = isOpen ? whole.at(-1) : page;
    if (end) yield { events: whole, end };
    if (buffered !== tail) yield { events: tail, end: null };
  }
}

/** Whether the database has an event at exactly this time. Throws if the oplog no longer reaches back that far. */
export async function hasEventAt(link: Link, time: ClusterTime): Promise<boolean> {
  using cursor = new StreamCursor(link, { time, token: null }, 1);
  for (;;) {
    const page = await cursor.next(HEARTBEAT_MS);
    if (page.lastEventTime !== null || page.time > time) return page.lastEventTime === time;
  }
}

interface Page {
  readonly events: readonly Event[];
  /** The time of the last event, even one that is left out of `events`. */
  readonly lastEventTime: ClusterTime | null;
  /** How far the server has read, even if it found no events. */
  readonly token: Buffer;
  readonly time: ClusterTime;
  /** It has as many events as were asked for, so more are probably waiting. */
  readonly isFull: boolean;
}

/** A change stream through raw commands. The driver's own hides where batches end, and decodes the documents. */
class StreamCursor implements Disposable {
  readonly #link: Link;
  readonly #mostEvents: number;
  #batchSize: number;
  #start: Document;
  #session: ClientSession | undefined;
  #id = 0n;

  constructor(link: Link, { time, token }: Pick<OplogPosition, 'time' | 'token'>, mostEvents: number) {
    this.#link = link;
    this.#mostEvents = mostEvents;
    this.#batchSize = Math.min(mostEvents, FIRST_PAGE_EVENTS);
    // Start at `time`, not after it. The first page would claim to have reached a later time that may yet get an event.
    this.#start = token ? startAfter(token) : { startAtOperationTime: new Timestamp(time) };
  }

  async next(waitMs: number): Promise<Page> {
    const { database } = this.#link.address;
    // An invalidate event closes the cursor, and a new one goes on after it.
    const command =
      this.#id === 0n
        ? {
            aggregate: 1,
            pipeline: [{ $changeStream: { ...STREAM_OPTIONS, ...this.#start } }, { $project: EVENT_FIELDS }],
            cursor: { batchSize: this.#batchSize },
          }
        : {
            getMore: Long.fromBigInt(this.#id),
            collection: '$cmd.aggregate',
            batchSize: this.#batchSize,
            maxTimeMS: waitMs,
          };
    const answer = await this.#link.run((client) => {
      this.#session ??= client.startSession({ causalConsistency: false });
      return client.db(database).command(command, { session: this.#session, raw: true });
    });
    const fields = fieldsOf(asDocument(ANSWER.parse(answer).cursor));
    const batch = fieldsOf(named(fields, 'firstBatch') ?? required(fields, 'nextBatch'));
    const events = batch.flatMap((event) => parseEvent(event, database) ?? []);
    const last = batch.at(-1);
    const token = required(fields, 'postBatchResumeToken');
    this.#id = int64Of(required(fields, 'id'));
    if (this.#id === 0n) this.#start = startAfter(bytesOf(token));
    const isFull = batch.length >= this.#batchSize;
    const bytes = batch.reduce((sum, { start, end }) => sum + end - start, 0);
    if (last) this.#batchSize = Math.min(this.#mostEvents, Math.ceil((batch.length * PAGE_BYTES) / bytes));
    const lastEventTime = last ? timeOfEvent(last) : null;
    return { events, lastEventTime, token: bytesOf(token), time: timeOfToken(token), isFull };
  }

  [Symbol.dispose](): void {
    const kill = { killCursors: '$cmd.aggregate', cursors: [Long.fromBigInt(this.#id)] };
    // Not awaited, so that a server that is down cannot block the reader. The server drops an idle cursor itself.
    Promise.allSettled([this.#id !== 0n && this.#link.command(kill), this.#session?.endSession()]);
  }
}

const startAfter = (token: Buffer): Document => ({ startAfter: BSON.deserialize(token) });

/** Extracts the cluster time that a resume token starts with. Nothing else shows how far an idle stream has read. */
function timeOfToken(token: Element): ClusterTime {
  const [, digits] = /^82([0-9A-F]{16})/i.exec(stringOf(required(fieldsOf(token), '_data'))) ?? [];
  if (digits === undefined) throw unreadable('a resume token of a new form');
  return BigInt(`0x${digits}`);
}
