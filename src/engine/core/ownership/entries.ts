import { z } from 'zod';
import { Fault } from '../../../model/fault.ts';
import { STAGES } from '../../../model/settings.ts';
import type { DatabaseRecord, Edit } from '../../../ports/target-record.ts';

// The entries that Tandem keeps on a target. A key is a kind, a slash and a name. Unknown kinds and fields are ignored,
// so that a later version can add its own.

const claim = z.object({
  id: z.string(),
  pipeline: z.string(),
  shard: z.number(),
  agent: z.string(),
  label: z.string(),
  group: z.string().nullable(),
  /** Identifies the source databases. */
  source: z.string(),
  /** Every table whose rows flow into this one, directly or not. Each has the id of the claim that copies from it. */
  upstream: z.array(z.object({ table: z.string(), claim: z.string() })),
  /** Only for a consumer group, which has no table entries. */
  adopted: z.boolean().nullable(),
});
/** Says which pipeline may write one table. Its key has the target's name for the table. */
export type Claim = z.infer<typeof claim>;

/** Each write of a shard's own entries has a higher serial than the last. */
const written = z.object({ agent: z.string(), serial: z.number() });
export type Written = z.infer<typeof written>;

/** The part of a table's state that cannot be derived from the two databases. */
export const tableFacts = z.object({
  stage: z.enum(STAGES).nullable(),
  chosenStage: z.enum(STAGES).nullable(),
  claimed: z.boolean(),
  adopted: z.boolean().nullable(),
  renamedTo: z.string().nullable(),
});

const table = written.extend({ pipeline: z.string(), shard: z.number(), table: z.string(), facts: tableFacts });
export type TableEntry = z.infer<typeof table>;

const progress = written.extend({
  sourceName: z.string(),
  /** The target has every change before it, apart from parked rows, cascades, backfills and the first copy. */
  position: z.string().nullable(),
});
export type ProgressEntry = z.infer<typeof progress>;

/** The indexes that a table is to get, in the editor's own form. Its key has the target's name for the table. */
const postponed = z.object({ indexes: z.array(z.string()) });

export function indexesIn({ entries }: DatabaseRecord, key: string): string[] {
  const entry = entries.get(key);
  return entry ? parse(postponed, key, entry.value).indexes : [];
}

export const CLAIM_PREFIX = 'claim/';
const folded = ({ foldsCase }: DatabaseRecord, name: string): string => (foldsCase ? name.toLowerCase() : name);
export const claimKey = (record: DatabaseRecord, name: string): string => CLAIM_PREFIX + folded(record, name);
export const indexesKey = (record: DatabaseRecord, name: string): string => `indexes/${folded(record, name)}`;
export const tableKey = (pipeline: string, shard: number, name: string): string => `table/${pipeline}/${shard}/${name}`;
export const progressKey = (storeName: string): string => `progress/${storeName}`;

/** A database's parsed entries. Each map is by key. */
export interface Entries {
  readonly record: DatabaseRecord;
  readonly claims: ReadonlyMap<string, Claim>;
  readonly tables: ReadonlyMap<string, TableEntry>;
  readonly progress: ReadonlyMap<string, ProgressEntry>;
}

export function parseEntries(record: DatabaseRecord): Entries {
  const all = <T>(kind: string, schema: z.ZodType<T>) =>
    new Map(
      [...record.entries]
        .filter(([key]) => key.startsWith(`${kind}/`))
        .map(([key, { value }]) => [key, parse(schema, key, value)]),
    );
  return { record, claims: all('claim', claim), tables: all('table', table), progress: all('progress', progress) };
}

export const editOf = ({ record }: Entries, key: string, value: Claim | TableEntry | null): Edit => ({
  key,
  seen: record.entries.get(key)?.revision ?? 0,
  value: value && JSON.stringify(value),
});

function parse<T>(schema: z.ZodType<T>, key: string, value: string): T {
  try {
    return schema.parse(JSON.parse(value));
  } catch (cause) {
    throw new Fault({
      kind: 'fatal',
      code: 'record_damaged',
      message: `Tandem cannot read entry ${key} of the record that it keeps in _tandem_lease.`,
      next: "Run `DELETE FROM _tandem_lease WHERE pipeline LIKE 'record/%'` in that database, then `tandem resume PIPELINE`. Running pipelines write their entries again.",
      cause,
    });
  }
}
