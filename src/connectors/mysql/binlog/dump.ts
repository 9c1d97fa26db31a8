import { setImmediate } from 'node:timers/promises';
import { freeDeadBuffers } from '../../../runtime/dead-buffers.ts';
import type { Connection } from '../client/connection.ts';
import { quoteText } from '../client/sql.ts';
import type { EventRun } from './event-reader.ts';
import { dumpEnded } from './faults.ts';
import { GtidSet } from './gtids.ts';
import { HEARTBEAT_MS } from './log-clock.ts';
import { type Coordinates, FILE_START } from './position.ts';
import type { DumpStart } from './resume-plan.ts';

const COM_BINLOG_DUMP = 0x12;
const COM_BINLOG_DUMP_GTID = 0x1e;
const EVENT_PACKET = 0x00;
export const RUN_BYTES = 512 * 1024;
/** The memory that a queued event uses in addition to its bytes. */
export const EVENT_OVERHEAD_BYTES = 64;
export const SILENCE_MS = 5000;

// With 'NONE', the first rotate event has no checksum. Each file then says whether its own events have one. The write
// timeout is long because the consumer may stop pulling events for a long time.
const SESSION = `SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4,
  @master_heartbeat_period = ${HEARTBEAT_MS * 1e6}, @source_heartbeat_period = ${HEARTBEAT_MS * 1e6},
  net_write_timeout = 86400`;

export interface DumpRequest {
  readonly start: DumpStart;
  readonly serverId: number;
  /** How much to receive ahead of the reader. By default `RUN_BYTES`. */
  readonly runBytes?: number;
  /** MariaDB sends no heartbeats while it searches a file for a GTID. */
  readonly searchSilenceMs: number;
  /** Whether the server has passed everything that `start` tells it to leave out. */
  isSettled(): boolean;
}

/** Streams the server's binlog, with back-pressure. The connection cannot be reused. Ends only by throwing. */
export async function* dump(connection: Connection, request: DumpRequest): AsyncGenerator<EventRun, never> {
  const { wire } = connection;
  const { runBytes = RUN_BYTES } = request;
  const payload = await prepare(connection, request);
  let searching = connection.server.flavor === 'mariadb' && 'gtids' in request.start;
  let events: Buffer[] = [];
  let waitingBytes = 0;
  let arrivedMs = 0;
  let ending: { error: unknown } | undefined;
  let wake = () => {};
  wire
    .request(payload.toString('latin1'), searching ? request.searchSilenceMs : SILENCE_MS, (buffer, start, end) => {
      if (buffer[start] !== EVENT_PACKET) return true;
      if (events.push(buffer.subarray(start + 1, end)) === 1) {
        arrivedMs = performance.now();
        wake();
      }
      waitingBytes += end - start + EVENT_OVERHEAD_BYTES;
      if (waitingBytes >= runBytes) wire.pause();
      return false;
    })
    .then(() => dumpEnded(wire.address, 'it is shutting down'))
    .catch((error: unknown) => error)
    .then((error) => {
      ending = { error };
      wake();
    });
  for (let first = true; ; first = false) {
    if (searching && request.isSettled()) {
      searching = false;
      wire.limitSilence(SILENCE_MS);
    }
    if (events.length === 0 && !ending) {
      await new Promise<void>((resolve) => (wake = resolve));
      // A socket gives 64 KB at a time. The rest of what has arrived comes in the same turn of the event loop.
      await setImmediate();
    }
    if (events.length === 0) throw ending?.error;
    const run = { events, first, waitedMs: performance.now() - arrivedMs };
    if (waitingBytes >= runBytes) wire.resume();
    freeDeadBuffers(waitingBytes);
    events = [];
    waitingBytes = 0;
    yield run;
  }
}

async function prepare(connection: Connection, { start, serverId }: DumpRequest): Promise<Buffer> {
  await connection.run(SESSION);
  if ('at' in start) return requestByOffset(start.at, serverId);
  if (connection.server.flavor === 'mysql') return requestByGtids(new GtidSet(start.gtids), serverId);
  await connection.run(`SET @slave_connect_state = ${quoteText(start.gtids)}`);
  return requestByOffset({ file: '', offset: FILE_START }, serverId);
}

function requestByOffset({ file, offset }: Coordinates, serverId: number): Buffer {
  const head = Buffer.alloc(11);
  head.writeUInt8(COM_BINLOG_DUMP, 0);
  head.writeUInt32LE(offset, 1);
  head.writeUInt32LE(serverId, 7);
  return Buffer.concat([head, Buffer.from(file)]);
}

function requestByGtids(gtids: GtidSet, serverId: number): Buffer {
  const encoded = gtids.encode();
  const head = Buffer.alloc(23);
  head.writeUInt8(COM_BINLOG_DUMP_GTID, 0);
  head.writeUInt32LE(serverId, 3);
  head.writeUInt32LE(FILE_START, 11);
  head.writeUInt32LE(encoded.length, 19);
  return Buffer.concat([head, encoded]);
}
