import type { Db } from 'mongodb';
import { expect } from 'vitest';
import { documentDifferences, PATIENCE_MS, type ReplicaSet } from '../support/mongo.ts';
import { Link } from '../support/pair.ts';
import type { Server } from '../support/server.ts';

/** A database of documents, a target, and the agent between them. Repair is off, so it can hide no fault. */
export class Copy extends Link {
  db: Db;

  static async between(set: ReplicaSet, server: Server): Promise<Copy> {
    const db = set.database();
    const copy = new Copy({ url: set.url(db.databaseName), close() {} }, await server.database());
    copy.db = db;
    return copy;
  }

  async expectEqual(...collections: string[]) {
    await this.agent.wait(PATIENCE_MS);
    expect(await this.agent.dlq()).toEqual([]);
    for (const name of collections)
      expect(await documentDifferences(this.db, [this.target], name), this.agent.output).toEqual([]);
  }

  async verify(...args: string[]) {
    return (await this.agent.json('verify', ...args)).pipelines[0];
  }

  async keys(table: string): Promise<string[]> {
    return (await this.target.rows('SELECT _id FROM ??', [table])).flat().sort();
  }

  async doc(table: string, key: string) {
    const text = await this.target.value('SELECT doc FROM ?? WHERE _id = ?', [table, key]);
    return text && JSON.parse(text);
  }
}

export const numbered = (count: number, make = (_id: number): object => ({ _id })) =>
  Array.from({ length: count }, (_, at) => make(at + 1));
