import { z } from 'zod';
import { VERDICTS } from '../../../src/shipping/protocol.ts';
import { tableSum } from '../../../src/shipping/segment/records.ts';
import type { PipelineStore } from '../../../src/state/pipeline-store.ts';

const verdict = z.enum(VERDICTS);

const siteRecord = z.object({
  /** An operator's `resync`: the round to start, with a snapshot that is newer than `sinceMs`. */
  ordered: z.object({ round: z.number(), sinceMs: z.number() }).default({ round: 0, sinceMs: 0 }),
  /** The site's own sums at the last hash point, until the source's arrive. */
  hashed: z
    .object({ salt: z.string(), takenMs: z.number(), sums: z.array(tableSum).readonly() })
    .nullable()
    .default(null),
  report: z
    .object({
      verdict,
      taken_ms: z.number(),
      matched: z.number(),
      others: z.array(z.object({ table: z.string(), verdict, detail: z.string().nullable() })).readonly(),
    })
    .nullable()
    .default(null),
  /** The tables that the feed has named, and those of them whose rows the site has passed over. */
  tables: z.array(z.string()).readonly().default([]),
  skipped: z.array(z.string()).readonly().default([]),
  /** The views that came from the feed. Any other is someone else's. */
  views: z.array(z.string()).readonly().default([]),
});

export const siteRecordOf = (store: PipelineStore) => store.document('shipped', siteRecord);
