import { expect, test } from 'vitest';
import { AlertJournal } from '../../agent/alert-journal.ts';

/** A mark for every 2 s: `x` while two shards are down. */
function journalOf(marks: string): string[] {
  const events: string[] = [];
  const journal = new AlertJournal((pipeline, message) => events.push(`${pipeline}: ${message}`));
  const down = [0, 1].map((n) => ({ pipeline: 'shop', code: 'shard_down', message: `Shard ${n} is down.`, next: '' }));
  for (const [at, mark] of [...marks].entries()) journal.note(mark === 'x' ? down : [], at * 2000);
  return events;
}

test('an outage that mends itself leaves its start and its end in the events', () => {
  expect(journalOf('.xxxxxx')).toEqual(['shop: Alert: Shard 0 is down.']);
  expect(journalOf('.xxxxxx...')).toEqual([
    'shop: Alert: Shard 0 is down.',
    'shop: Alert ended after 10 s: Shard 0 is down.',
  ]);
  expect(journalOf('xxxx...xxxx...')).toHaveLength(4);
});

test('a blip is no event, and a short break ends nothing', () => {
  expect(journalOf('xx.xxx.x...')).toEqual([]);
  expect(journalOf('xxxx.x..xx.xxxx')).toHaveLength(1);
});
