import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { type ConnectionOptions, createConnection } from 'mysql2';
import type { ServerAddress } from '../../../model/address.ts';
import { drillFault, HANG_MS } from '../../../runtime/drill.ts';
import { isLoopback } from '../../../runtime/loopback.ts';
import { abortable } from '../../../runtime/waiting.ts';
import { connectionFault, ServerFault, tlsNotOffered } from './errors.ts';

/** The parts of mysql2 that carry raw packets. They are private to it, which is why its version is pinned. */
interface Driver {
  stream: Socket;
  addCommand(command: { execute(packet: DriverPacket | undefined): boolean; onResult(error: Error): void }): void;
  writePacket(packet: { buffer: Buffer; length(): number; writeHeader(sequenceId: number): void }): void;
  _resetSequenceId(): void;
  on(event: 'error' | 'end', listener: (error?: Error) => void): void;
  connect(done: (error: Error | null) => void): void;
}

interface DriverPacket {
  buffer: Buffer;
  offset: number;
  end: number;
}

/** Takes one packet of an answer, and says whether it was the last. The buffer's bytes are never reused. */
export type PacketHandler = (buffer: Buffer, start: number, end: number) => boolean;

export const HEADER_BYTES = 4;
const ERROR_PACKET = 0xff;
const COM_QUIT = Buffer.from([1, 0, 0, 0, 1]);
const CONNECT_TIMEOUT_MS = 10_000;

/** A logged-in socket that carries one request at a time. mysql2 does the handshake, TLS and framing. */
export class Wire {
  address: ServerAddress;
  onClose = () => {};
  readonly #socket: Socket;
  readonly #driver: Driver;
  #failure: unknown = null;
  #reject: ((error: unknown) => void) | null = null;
  #silenceMs = 0;
  #unlisten = () => {};
  /** Set while a drill makes the wire hang. */
  #hanging: NodeJS.Timeout | undefined;

  /** The IP address that the host's name led to. */
  #peer = '';

  private constructor(address: ServerAddress, host: string, tls: boolean, multipleStatements: boolean) {
    this.address = address;
    this.#socket = connect({
      host,
      port: address.port,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: 10_000,
    });
    this.#socket.once('connect', () => {
      this.#peer = this.#socket.remoteAddress ?? '';
    });
    // For an IP address the driver gives Node no server name. Node then verifies against `_host`, or "localhost".
    Object.assign(this.#socket, { _host: address.host });
    const { mode, ...certificates } = address.tls;
    const options: ConnectionOptions = {
      stream: this.#socket,
      host: address.host,
      port: address.port,
      user: address.user,
      password: address.password,
      database: address.database,
      connectTimeout: CONNECT_TIMEOUT_MS,
      multipleStatements,
      // Tandem prepares no statements through the driver, which would allocate a cache for thousands at each login.
      maxPreparedStatements: 1,
      enableCleartextPlugin: mode.startsWith('verify'),
      flags: ['-CLIENT_QUERY_ATTRIBUTES', '-LOCAL_FILES', '-SESSION_TRACK', '-IGNORE_SPACE'],
    };
    if (tls) {
      options.ssl = {
        ...certificates,
        rejectUnauthorized: mode.startsWith('verify'),
        verifyIdentity: mode === 'verify_identity',
      };
    }
    this.#driver = createConnection(options) as unknown as Driver;
    this.#driver.on('error', (error) => this.#lose(error));
  }

  /** Aborting the signal closes the wire, then or later. */
  static async open(address: ServerAddress, multipleStatements: boolean, signal: AbortSignal): Promise<Wire> {
    signal.throwIfAborted();
    if (address.outage?.leftMs) {
      await abortable(sleep(HANG_MS, null, { signal }), signal);
      throw drillFault(address);
    }
    const { mode } = address.tls;
    const wire = new Wire(address, address.host, mode !== 'disabled', multipleStatements);
    try {
      return await wire.#login(signal);
    } catch (error) {
      const cause = (error as Error).cause as NodeJS.ErrnoException | undefined;
      if (cause?.code !== 'HANDSHAKE_NO_SSL_SUPPORT') throw error;
      // An attacker on the network could hide the server's TLS offer, so only loopback may fall back.
      if (mode !== 'preferred' || !isLoopback(wire.#peer)) throw tlsNotOffered(address);
      signal.throwIfAborted();
      return new Wire(address, wire.#peer, false, multipleStatements).#login(signal);
    }
  }

  get isOpen(): boolean {
    return this.#failure === null;
  }

  get isHanging(): boolean {
    return this.#hanging !== undefined;
  }

  /**
   * Sends `payload`, and feeds the answer to `onPacket`, which is null for a command that has no answer. The payload is
   * Bytes, or a buffer that starts with room for a header. The wire closes if the server says nothing for `silenceMs`
   * (0 waits for ever).
   */
  request(payload: string | Buffer, silenceMs: number, onPacket: PacketHandler | null): Promise<void> {
    return new Promise((resolve, reject) => {
      if (this.#failure !== null) throw this.#failure;
      if (this.#reject) throw new Error('a connection was given two requests at once');
      this.#reject = reject;
      if (this.#hanging) return;
      this.#silenceMs = silenceMs;
      this.resume();
      const finish = (error?: unknown) => {
        this.#reject = null;
        this.#silenceMs = 0;
        this.resume();
        if (error) reject(error);
        else resolve();
        return true;
      };
      this.#driver.addCommand({
        onResult: (error) => this.#lose(error),
        execute: (packet) => {
          if (packet === undefined) return this.#send(payload) || (onPacket === null && finish());
          if (this.#failure !== null || onPacket === null) return false;
          const { buffer, offset, end } = packet;
          if (buffer[offset] === ERROR_PACKET) return finish(this.#serverFault(buffer.subarray(offset, end)));
          return onPacket(buffer, offset, end) && finish();
        },
      });
    });
  }

  /** Back-pressure. Packets that have arrived are still delivered, and silence does not count meanwhile. */
  pause(): void {
    this.#driver.stream.pause().setTimeout(0);
  }

  resume(): void {
    this.#driver.stream.resume().setTimeout(this.#silenceMs);
  }

  /** Changes how long the server may stay silent during the running request. */
  limitSilence(silenceMs: number): void {
    this.#silenceMs = silenceMs;
    if (!this.#driver.stream.isPaused()) this.resume();
  }

  close(reason: unknown = connectionFault(new Error('the connection was closed'), this.address)): void {
    this.#sendQuit();
    this.#fail(reason);
  }

  /** From now on the wire closes with this signal, and takes part in this address's drills. */
  bind(address: ServerAddress, signal: AbortSignal): void {
    this.#unlisten();
    this.address = address;
    const abort = () => this.close(signal.reason);
    const hang = () => this.#hang();
    signal.addEventListener('abort', abort);
    address.outage?.connections.add(hang);
    this.#unlisten = () => {
      signal.removeEventListener('abort', abort);
      address.outage?.connections.delete(hang);
    };
    if (signal.aborted) abort();
  }

  async #login(signal: AbortSignal): Promise<Wire> {
    signal.throwIfAborted();
    this.bind(this.address, signal);
    await new Promise<void>((resolve, reject) => {
      this.#reject = reject;
      this.#driver.connect((error) => (error ? this.#lose(error) : resolve()));
    });
    this.#reject = null;
    const lose = (why: string) => this.#lose(new Error(why));
    this.#driver.stream.on('timeout', () => lose(`it sent nothing for ${this.#silenceMs / 1000} s`));
    this.#driver.stream.on('end', () => lose('it closed the connection'));
    return this;
  }

  #send(payload: string | Buffer): false {
    const buffer = typeof payload === 'string' ? Buffer.allocUnsafe(HEADER_BYTES + payload.length) : payload;
    if (typeof payload === 'string') buffer.write(payload, HEADER_BYTES, 'latin1');
    this.#driver._resetSequenceId();
    this.#driver.writePacket({
      buffer,
      length: () => buffer.length,
      writeHeader: (sequenceId) => buffer.writeUInt32LE(buffer.length - HEADER_BYTES + sequenceId * 2 ** 24),
    });
    return false;
  }

  #serverFault(packet: Buffer): ServerFault {
    const hasSqlState = packet[3] === '#'.charCodeAt(0);
    const sqlState = hasSqlState ? packet.toString('latin1', 4, 9) : undefined;
    return new ServerFault(
      packet.readUInt16LE(1),
      packet.toString('utf8', hasSqlState ? 9 : 3),
      this.address,
      sqlState,
    );
  }

  /** Simulates an outage. The socket closes at once, so a drill holds no server locks. Only the error is delayed. */
  #hang(): void {
    this.#sendQuit();
    this.#hanging ??= setTimeout(() => this.#fail(drillFault(this.address)), HANG_MS);
    this.#destroy();
  }

  /** Keeps "aborted connection" warnings out of the server's log. */
  #sendQuit(): void {
    if (this.isOpen && !this.#reject && !this.#hanging) this.#driver.stream.write(COM_QUIT);
  }

  #lose(error: unknown): void {
    if (!this.#hanging) this.#fail(connectionFault(error, this.address));
  }

  #fail(reason: unknown): void {
    if (this.#failure !== null) return;
    this.#failure = reason;
    this.#unlisten();
    clearTimeout(this.#hanging);
    this.#destroy();
    this.#reject?.(reason);
    this.onClose();
  }

  #destroy(): void {
    this.#driver.stream.destroy();
    this.#socket.destroy();
  }
}
