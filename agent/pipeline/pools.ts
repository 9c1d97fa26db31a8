import type { MysqlAddress } from '../../src/mysql/address.ts';
import { Pool } from '../../src/mysql/pool.ts';
import type { Breaker } from '../../src/verify/breaker.ts';

/** Beside one for each lane: the survey, the backfill and the cascades. */
const SPARE_CONNECTIONS = 3;
const CHECK_CONNECTIONS = 4;

export const mainPoolFor = (address: MysqlAddress, lanes: number, signal: AbortSignal): Pool =>
  new Pool(address, lanes + SPARE_CONNECTIONS, signal);

/** An open breaker ends the reads that are stuck on the server, and those that queue behind them. */
export function checkPoolFor(address: MysqlAddress, breaker: Breaker, signal: AbortSignal): Pool {
  const pool = new Pool(address, CHECK_CONNECTIONS, signal);
  pool.vet = () => breaker.refuseIfOpen();
  breaker.whenOpened(() => pool.closeAll(), signal);
  return pool;
}
