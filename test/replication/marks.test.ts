import { expect, test } from 'vitest';
import { Marks } from '../../src/engine/refresh/marks.ts';
import { Database } from '../../src/state/database.ts';
import { PipelineStore } from '../../src/state/pipeline-store.ts';

test("a refresh waits for its table's running bulk insert, and no other starts after it", async () => {
  const marks = new Marks(new PipelineStore(new Database(':memory:'), 'main'));
  const insert = Promise.withResolvers<boolean>();
  const inserting = marks.unlessMarked('t', () => insert.promise);
  const reads: string[] = [];
  const refresh = (table: string) => marks.around(table, ['1'], async () => reads.push(table));
  const refreshing = refresh('t');
  await refresh('other');
  expect(await marks.unlessMarked('t', async () => true)).toBe(false);
  expect(reads).toEqual(['other']);
  insert.resolve(true);
  await Promise.all([inserting, refreshing]);
  expect(reads).toEqual(['other', 't']);
});
