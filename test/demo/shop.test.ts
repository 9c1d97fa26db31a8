import { expect, test } from 'vitest';
import { Shop } from '../../agent/demo/shop.ts';
import { SHOP_SCHEMA } from '../../agent/demo/shop-schema.ts';
import { Server } from '../support/server.ts';

function business(seed: number): string[] {
  const shop = new Shop(seed, 1);
  return [...shop.history(50, 100), ...Array.from({ length: 3000 }, () => shop.next().statements.join(';'))];
}

test('the seed alone decides the traffic', () => {
  expect(business(7)).toEqual(business(7));
  expect(business(7)).not.toEqual(business(8));
});

test('a strict server takes every statement, and the books balance', async () => {
  await using server = await Server.start(['--sql-mode=TRADITIONAL']);
  const db = await server.database();
  for (const sql of [SHOP_SCHEMA, ...business(1)]) await db.query(sql);

  const statuses = await db.rows('SELECT DISTINCT status FROM orders ORDER BY status');
  expect(statuses.flat()).toEqual(['placed', 'paid', 'shipped', 'delivered', 'cancelled']);
  expect(await db.value('SELECT MAX(id) DIV 2 - COUNT(*) FROM orders')).toBeGreaterThan(0);
  expect(await db.value('SELECT COUNT(*) FROM orders WHERE id % 2 <> 1 OR customer_id % 2 <> 1')).toBe(0);
  expect(await db.value("SELECT COUNT(*) FROM customers WHERE name RLIKE '^[가-힣]{3}$'")).toBeGreaterThan(10);
  const unbalanced = await db.rows(`SELECT id FROM orders o WHERE
    total <> (SELECT SUM(price * quantity) FROM order_items JOIN products p ON p.id = product_id WHERE order_id = o.id)
    OR IF(status IN ('placed', 'cancelled'), 0, total) <>
      (SELECT COALESCE(SUM(IF(kind = 'charge', amount, -amount)), 0) FROM payments WHERE order_id = o.id)`);
  expect(unbalanced).toEqual([]);
});
