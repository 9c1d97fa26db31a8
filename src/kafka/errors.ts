import { Fault } from '../change/fault.ts';
import { describeKafka, type KafkaAddress } from './address.ts';

/** kafkajs wraps the error that matters. */
export function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause instanceof Error ? rootCause(error.cause) : error;
}

/** The protocol's name for the error, such as TOPIC_AUTHORIZATION_FAILED, or null. */
export function errorType(error: unknown): string | null {
  const cause = rootCause(error);
  return cause instanceof Error && 'type' in cause && typeof cause.type === 'string' ? cause.type : null;
}

/** Any error that is not kafkajs's is passed on as it is. */
export function kafkaFault(error: unknown, address: KafkaAddress): unknown {
  if (!(error instanceof Error) || !error.name.startsWith('KafkaJS')) return error;
  const { name, message } = rootCause(error) as Error;
  const cluster = describeKafka(address);
  if (name === 'KafkaJSSASLAuthenticationError') {
    const next = 'Check the user, password and sasl-mechanism in its URL.';
    return new Fault({
      kind: 'fatal',
      code: 'login_refused',
      message: `${cluster} refused the login: ${message}.`,
      next,
    });
  }
  if (errorType(error)?.endsWith('AUTHORIZATION_FAILED')) {
    const next = 'Grant the ACLs that the docs list for Kafka, then run `tandem resume`.';
    return new Fault({ kind: 'fatal', code: 'privilege_missing', message: `${cluster} refused: ${message}.`, next });
  }
  return new Fault({
    kind: 'transient',
    code: 'unreachable',
    message: `Cannot use ${cluster}: ${message.replace(/\.$/, '')}.`,
    next: 'Check the brokers, and that their advertised listeners can be reached from here. Tandem keeps trying.',
    cause: error,
  });
}
