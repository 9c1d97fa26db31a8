import { expect } from 'vitest';
import type { Database } from '../support/database.ts';
import { Link } from '../support/pair.ts';
import type { Server } from '../support/server.ts';

export const SHOP = `CREATE TABLE orders (id INT PRIMARY KEY, seller INT, v INT);
  CREATE TABLE items (id INT PRIMARY KEY, order_id INT, v INT, KEY (order_id))`;

export const BY_SELLER = {
  orders: { shard_by: 'seller' },
  items: { shard_by: { table: 'orders', match: { order_id: 'id' }, column: 'seller' } },
};

/** For each table, the source's rows with the value that places them, as `place`. */
const SHOP_PLACES = {
  orders: 'SELECT *, seller AS place FROM orders',
  items: 'SELECT items.*, seller AS place FROM items JOIN orders ON orders.id = order_id',
};

/** Several sources and target shards, with the agent between them. */
export class Fleet extends Link {
  sources: Database[];
  targets: Database[];

  static async on(sources: Server[], targets: Server[], sql: string) {
    const fleet = new Fleet(null, null);
    fleet.sources = await Promise.all(sources.map((server) => server.database()));
    fleet.targets = await Promise.all(targets.map((server) => server.database()));
    [fleet.source, fleet.target] = [fleet.sources[0], fleet.targets[0]];
    for (const source of fleet.sources) await source.query(sql);
    return fleet;
  }

  config(settings = {}) {
    const [source, shards] = [this.sources, this.targets].map((all) => all.map(({ url }) => url));
    return super.config({ source, target: { shards }, ...settings });
  }

  /** Connects anew to the databases of a server that was killed. */
  async relaunch(server: Server) {
    await server.launch();
    for (const all of [this.sources, this.targets])
      for (const [at, db] of all.entries()) if (db.server === server) all[at] = await db.session();
  }

  /** What each shard holds. */
  onShards(sql: string) {
    return Promise.all(this.targets.map(async (target) => (await target.rows(sql)).flat()));
  }

  /** Holds each shard to the rows that SQL places there: those whose `place`, modulo the count, is its number. */
  async expectPlaced(places: Record<string, string> = SHOP_PLACES) {
    await this.agent.wait();
    for (const [table, sql] of Object.entries(places)) {
      const all = (await Promise.all(this.sources.map((source) => source.rows(sql)))).flat();
      for (const [index, target] of this.targets.entries()) {
        const share = all.filter((row) => Number(row.at(-1)) % this.targets.length === index);
        const expected = new Set(share.map((row) => row.slice(0, -1).join()));
        const held = new Set((await target.rows(`SELECT * FROM ${table}`)).map((row) => row.join()));
        const wrong = { missing: [...expected.difference(held)], extra: [...held.difference(expected)] };
        expect(wrong, `${table} on shard ${index}\n${this.agent.output}`).toEqual({ missing: [], extra: [] });
      }
    }
    expect(await this.agent.dlq()).toEqual([]);
  }

  /** The parked rows, once the agent has caught up. */
  async parked() {
    await this.agent.wait();
    return [...new Set((await this.agent.dlq()).map(({ table, key }) => `${table} ${Object.values(key)}`))].sort();
  }

  async [Symbol.asyncDispose]() {
    await super[Symbol.asyncDispose]();
    for (const db of [...this.sources, ...this.targets]) db.close();
  }
}

/** Orders and items whose ids are `member` modulo 2. Sellers and parents change, and no item is left an orphan. */
export const shopTraffic = (member: number) => (random: (limit: number) => number) => {
  const [order, item, v] = [random(60) * 2 + member, random(200) * 2 + member, random(1e6)];
  return [
    `INSERT INTO orders VALUES (${order}, ${random(9)}, ${v})`,
    `UPDATE orders SET v = ${v} WHERE id = ${order}`,
    `UPDATE orders SET seller = ${random(9)} WHERE id = ${order}`,
    `INSERT INTO items SELECT ${item}, id, ${v} FROM orders WHERE id = ${order}`,
    `INSERT INTO items SELECT ${item}, id, ${v} FROM orders WHERE id = ${order}`,
    `UPDATE items SET v = ${v} WHERE id = ${item}`,
    `UPDATE items, orders SET order_id = orders.id WHERE items.id = ${item} AND orders.id = ${order}`,
    random(2)
      ? `DELETE FROM items WHERE id = ${item}`
      : `BEGIN; DELETE FROM items WHERE order_id = ${order}; DELETE FROM orders WHERE id = ${order}; COMMIT`,
  ][random(8)];
};
