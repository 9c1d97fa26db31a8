import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { connect } from 'node:net';

/** One answer on its way to a site. A meddler may change any of it; `cutAt` drops the connection after that many bytes. */
export interface Passing {
  url: string;
  requestHeaders: Record<string, string>;
  status: number;
  headers: Record<string, string>;
  body: Buffer;
  cutAt?: number;
}

/** A forward proxy on loopback, that reaches only loopback, either directly or through another proxy. */
export class HttpProxy {
  readonly seen: Passing[] = [];
  tunnels = 0;
  /** Says which of a request's headers to leave out. */
  drops: (header: string) => boolean = () => false;
  meddle: (passing: Passing) => void = () => {};
  readonly #server = createServer();
  readonly #sockets = new Set();

  static async start({ next = null as HttpProxy | null, login = '' } = {}): Promise<HttpProxy> {
    const proxy = new HttpProxy();
    const wanted = login ? `Basic ${Buffer.from(login).toString('base64')}` : undefined;
    proxy.#server.on('connection', (socket) =>
      proxy.#sockets.add(socket.on('close', () => proxy.#sockets.delete(socket))),
    );
    proxy.#server.on('request', (incoming, outgoing) => {
      const { 'proxy-authorization': given, ...headers } = incoming.headers;
      if (given !== wanted) return outgoing.writeHead(407).end();
      for (const name of Object.keys(headers).filter(proxy.drops)) delete headers[name];
      const { port, pathname, search } = new URL(incoming.url);
      const to = next ? { port: next.port, path: incoming.url } : { port, path: pathname + search };
      const fail = () => outgoing.writeHead(502).end();
      request({ host: '127.0.0.1', ...to, headers, agent: false }, async (answer) => {
        const chunks = [];
        answer.on('data', (chunk) => chunks.push(chunk)).on('error', () => {});
        await new Promise((resolve) => answer.on('close', resolve));
        const body = Buffer.concat(chunks);
        const cutAt = answer.complete ? undefined : body.length;
        const passing = {
          url: incoming.url,
          requestHeaders: headers,
          status: answer.statusCode,
          headers: answer.headers,
          body,
          cutAt,
        };
        proxy.meddle(passing);
        proxy.seen.push(passing);
        if (outgoing.headersSent) return;
        outgoing.writeHead(passing.status, passing.headers);
        if (passing.cutAt === undefined) outgoing.end(passing.body);
        else outgoing.write(passing.body.subarray(0, passing.cutAt), () => outgoing.destroy());
      })
        .on('error', () => outgoing.headersSent || fail())
        .end();
    });
    proxy.#server.on('connect', (incoming, socket) => {
      if (incoming.headers['proxy-authorization'] !== wanted) return socket.end('HTTP/1.1 407 No\r\n\r\n');
      proxy.tunnels++;
      const far = connect(Number(incoming.url.split(':').at(-1)), '127.0.0.1', () => {
        socket.write('HTTP/1.1 200 OK\r\n\r\n');
        socket.pipe(far).pipe(socket);
      });
      far.on('error', () => socket.destroy());
      socket.on('error', () => far.destroy());
    });
    await once(proxy.#server.listen(0, '127.0.0.1'), 'listening');
    return proxy;
  }

  get port(): number {
    return this.#server.address().port;
  }

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  [Symbol.dispose]() {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }
}
