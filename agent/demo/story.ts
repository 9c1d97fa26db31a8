import type { Connection } from 'mysql2/promise';
import { moveTables } from '../control/api/cutover.ts';
import { verifyPipeline } from '../control/api/sweep.ts';
import type { ControlClient } from '../control/client.ts';

/** Wave 1 is done, wave 2 is in shadow and wave 3 is still being verified. */
export async function startCutover(client: ControlClient, signal: AbortSignal): Promise<void> {
  for (const wave of [1, 2])
    await moveTables(client, 'sellers', { stage: 'shadow', wave, from: 'verify', force: true }, signal);
  await client.wait('sellers', signal);
  await moveTables(client, 'sellers', { stage: 'live', wave: 1, from: 'shadow', force: true }, signal);
  // For the gate that asks for a clean sweep.
  await verifyPipeline(client, 'sellers', { table: null, repair: false }, signal);
}

/** Leaves wrong rows of three kinds in the settlement database, with their causes gone, so a replay mends each. */
export async function spoilSettlement(
  client: ControlClient,
  source: Connection,
  target: Connection,
  signal: AbortSignal,
): Promise<void> {
  await client.wait('settlement', signal);
  await target.query(`UPDATE settlement.payments SET amount = amount + 10, method = 'card' WHERE order_id IN (17, 204, 391, 578);
    DELETE FROM settlement.payments WHERE order_id IN (88, 145, 610);
    ALTER TABLE settlement.orders ADD CONSTRAINT short_memo CHECK (CHAR_LENGTH(memo) <= 20)`);
  await source.query(`UPDATE buyer_0.orders SET memo = '부재 시 경비실에 맡겨 주세요. 배송 전에 꼭 연락 바랍니다' WHERE id IN (42, 256, 730);
    UPDATE buyer_1.orders SET memo = 'Leave it with the neighbour at number 12' WHERE id IN (99, 513)`);
  await client.wait('settlement', signal);
  await target.query('ALTER TABLE settlement.orders DROP CONSTRAINT short_memo');
  await verifyPipeline(client, 'settlement', { table: 'payments', repair: false }, signal);
}
