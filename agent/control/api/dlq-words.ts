import type { OutcomeKind } from './dlq.ts';

export const OUTCOME_WORDS: Readonly<Record<OutcomeKind, readonly [done: string, dryRun: string]>> = {
  inserted: ['inserted', 'to insert'],
  updated: ['updated', 'to update'],
  deleted: ['deleted', 'to delete'],
  discarded: ['discarded', 'to discard'],
  matched: ['already right', 'already right'],
  gone: ['already resolved', 'already resolved'],
  left: ['left', 'to leave'],
  failed: ['failed', 'would fail'],
};
