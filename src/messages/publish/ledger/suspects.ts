import { z } from 'zod';
import type { EntryHead, PublishStore } from '../../../state/publish-store.ts';
import { cascadeRecord } from '../../../state/records.ts';
import type { Journal } from '../journal.ts';

const KIND = 'suspects';
export const MOST_TAGS = 500;

const suspectsBody = z.object({
  /** The rows that have one of these. */
  tags: z.array(z.string()).readonly(),
  /** How many tables further down a removal of them can have reached. */
  levels: z.number(),
  /** Whether rows further down may have changed by values that no record shows. */
  blinds: z.boolean().default(false),
  /** Where a cascade changes the rows' keys, the values that it gave them. */
  arrivals: cascadeRecord.pick({ columns: true, tuples: true }).optional(),
});
export type SuspectsBody = z.input<typeof suspectsBody>;

/** Rows of one table that a cascade may have changed. */
export interface Suspects extends z.infer<typeof suspectsBody> {
  readonly entry: EntryHead;
}

/** Suspects that are found through others keep the name and time of the first, and names sort as those were made. */
export type Origin = Pick<EntryHead, 'name' | 'timeMs'>;

const nameAt = (seq: number) => `${KIND} ${String(seq).padStart(16, '0')}`;

export function queueSuspects(
  { journal, store }: { journal: Journal; store: PublishStore },
  table: string,
  body: SuspectsBody,
  origin: Origin | { readonly timeMs: number },
): void {
  const name = 'name' in origin ? origin.name : nameAt(store.lastSeq + 1);
  journal.putEntry({ name, timeMs: origin.timeMs, family: table, kind: KIND, body: JSON.stringify(body) });
}

export const hasSuspects = (store: PublishStore): boolean => store.count(KIND) > 0;

export const earliestSuspects = (store: PublishStore, limit: number): Suspects[] =>
  store.where('kind', KIND, limit).map((entry) => ({ ...suspectsBody.parse(JSON.parse(store.bodyOf(entry))), entry }));

/** The oldest that is still being followed, of those made up to `seq`. */
export const oldestOrigin = (store: PublishStore, seq = store.lastSeq): Origin | undefined =>
  hasSuspects(store) ? store.firstBetween(nameAt(0), nameAt(seq)) : undefined;
