import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';

/** How much may be on its way in each direction of a connection, as with a TCP window. */
const WINDOW_BYTES = 4 * 1024 * 1024;

/** A loopback proxy that delivers data late, as a distant network does. It does not limit the bandwidth. */
export class DelayLine implements Disposable {
  roundTripMs = 0;
  readonly #listener;

  private constructor(upstreamPort: number) {
    this.#listener = createServer({ noDelay: true }, (client) => {
      const upstream = connect({ port: upstreamPort, host: '127.0.0.1', noDelay: true });
      this.#forward(client, upstream);
      this.#forward(upstream, client);
    });
  }

  static async to(upstreamPort: number): Promise<DelayLine> {
    const line = new DelayLine(upstreamPort);
    await once(line.#listener.listen(0, '127.0.0.1'), 'listening');
    return line;
  }

  get port(): number {
    return this.#listener.address().port;
  }

  #forward(from: Socket, to: Socket): void {
    // Timers of one length fire in the order in which they were set.
    const later = (action: () => void) => (this.roundTripMs > 0 ? setTimeout(action, this.roundTripMs / 2) : action());
    let unsentBytes = 0;
    from.on('data', (data) => {
      unsentBytes += data.length;
      if (unsentBytes > WINDOW_BYTES) from.pause();
      later(() =>
        to.write(data, () => {
          unsentBytes -= data.length;
          if (unsentBytes <= WINDOW_BYTES) from.resume();
        }),
      );
    });
    from.on('error', () => {});
    from.on('close', () => later(() => to.destroySoon()));
  }

  [Symbol.dispose](): void {
    this.#listener.close();
  }
}
