import { Scope } from '../change/waiting.ts';
import type { MysqlAddress } from './address.ts';
import { Connection } from './connection.ts';
import { connectionFault } from './errors.ts';

const PATIENCE_MS = 5000;

/** Gives a function that throws unless the server answers soon. It keeps at most one connection. */
export function serverProbe(address: MysqlAddress, signal: AbortSignal): () => Promise<void> {
  let kept: { connection: Connection; scope: Scope } | null = null;
  return async () => {
    if (kept && !kept.connection.wire.isOpen) {
      kept.scope.abort();
      kept = null;
    }
    const scope = kept?.scope ?? new Scope(signal);
    const giveUp = () =>
      scope.abort(connectionFault(new Error(`it sent nothing for ${PATIENCE_MS / 1000} s`), address));
    const timer = setTimeout(giveUp, PATIENCE_MS);
    try {
      kept ??= { connection: await Connection.open({ ...address, database: '' }, scope.signal), scope };
      await kept.connection.run('DO 0');
    } catch (error) {
      scope.abort();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  };
}
