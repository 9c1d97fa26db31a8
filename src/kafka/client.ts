import { connect as connectPlainly, isIP, type Socket } from 'node:net';
import { connect as connectSecurely } from 'node:tls';
import { type ISocketFactoryArgs, Kafka, type KafkaConfig, logLevel } from 'kafkajs';
import RequestQueue from 'kafkajs/src/network/requestQueue/index.js';
import type { Logger } from '../change/runtime.ts';
import type { KafkaAddress } from './address.ts';
import './codecs.ts';

const KEEP_ALIVE_MS = 10_000;
const SCHEDULE = RequestQueue.prototype.scheduleCheckPendingRequests;

// With nothing to wait for, kafkajs would arm a negative timer again and again, and so poll every millisecond.
RequestQueue.prototype.scheduleCheckPendingRequests = function () {
  if (this.pending.length > 0 || this.throttledUntil > Date.now()) SCHEDULE.call(this);
};

/**
 * A client whose connections all end with the signal, whatever kafkajs is waiting for. It retries only briefly, so
 * that its callers can show a lasting failure and decide what is safe to repeat.
 */
export function kafkaClient(
  address: KafkaAddress,
  log: Logger,
  signal: AbortSignal,
  config: Partial<KafkaConfig> = {},
) {
  const sockets = new Set<Socket>();
  const cut = () => {
    for (const socket of sockets) socket.destroy(new Error('the connection was closed'));
  };
  address.outage?.connections.add(cut);
  signal.addEventListener('abort', () => {
    address.outage?.connections.delete(cut);
    cut();
  });
  return new Kafka({
    clientId: 'tandem',
    brokers: [...address.brokers],
    ...(address.sasl && { sasl: { ...address.sasl } as NonNullable<KafkaConfig['sasl']> }),
    connectionTimeout: 5000,
    retry: { retries: 3, initialRetryTime: 100, maxRetryTime: 1000, factor: 0.2, multiplier: 2 },
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => log.debug({ kafka: entry.namespace, error: entry.log.error }, entry.log.message),
    socketFactory(args) {
      const socket = openSocket(args, address.tls).setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS);
      if (signal.aborted) socket.destroy(new Error('the client was closed'));
      if (address.outage?.leftMs) socket.destroy(new Error('this is a drill'));
      sockets.add(socket);
      return socket.once('close', () => sockets.delete(socket));
    },
    ...config,
  });
}

function openSocket({ host, port, onConnect }: ISocketFactoryArgs, tls: KafkaAddress['tls']): Socket {
  if (!tls) return connectPlainly({ host, port }, onConnect);
  const { mode, ...files } = tls;
  return connectSecurely(
    {
      host,
      port,
      ...files,
      ...(!isIP(host) && { servername: host }),
      rejectUnauthorized: mode !== 'required',
      ...(mode !== 'verify_identity' && { checkServerIdentity: () => undefined }),
    },
    onConnect,
  );
}
