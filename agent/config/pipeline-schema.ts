import { z } from 'zod';
import { STAGES } from '../../src/change/settings.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import type { PipelineConfig } from './config.ts';
import { type Fields, named, section } from './fields.ts';

const MINUTE_MS = 60_000;

function tablesSchema(field: Fields) {
  const rules = section({
    key: field.columns.refine((columns) => columns.length > 0, 'must name at least one column.').optional(),
    ignore_columns: field.columns.default([]),
  })
    .refine(
      ({ key = [], ignore_columns }) => {
        const ignored = new Set(ignore_columns.map((name) => name.toLowerCase()));
        return !key.some((name) => ignored.has(name.toLowerCase()));
      },
      { path: ['ignore_columns'], error: 'names a column of the key, which is always copied.' },
    )
    .transform(({ key, ignore_columns }) => ({ key: key ?? null, ignoreColumns: ignore_columns }));

  const pattern = z.string().min(1, 'has an empty name.').max(256, 'has a name of over 256 characters.');
  const example = 'a list of tables, or a map from each table to its rules. Leave it out to copy all tables';
  const asMap = named(pattern, rules, example).transform((map) =>
    [...map].map(([pattern, rules]) => ({ pattern, rules })),
  );
  const asList = z
    .array(field.text.pipe(pattern))
    .min(1, `must be ${example}.`)
    .transform((patterns) => patterns.map((pattern) => ({ pattern, rules: { key: null, ignoreColumns: [] } })));

  // A union would hide the mistakes within the form that was meant.
  return z.unknown().transform((input, context) => {
    const result = (Array.isArray(input) ? asList : asMap).safeParse(input);
    if (result.success) return result.data;
    for (const issue of result.error.issues) context.addIssue({ ...issue });
    return z.NEVER;
  });
}

export const sameServer = (a: MysqlAddress, b: MysqlAddress): boolean =>
  a.host.toLowerCase() === b.host.toLowerCase() && a.port === b.port;

/** Gives a function that completes the pipeline's config with its name. */
export function pipelineSchema(field: Fields) {
  return section({
    source: field.url,
    target: field.url,
    tables: tablesSchema(field).default([{ pattern: '*', rules: { key: null, ignoreColumns: [] } }]),
    schema: field.choice(['manual', 'mirror']).default('manual'),
    snapshot: section({
      mode: field.choice(['initial', 'never']).default('initial'),
      locking: field.choice(['minimal', 'extended', 'none']).default('minimal'),
      lock_timeout: field.durationMs
        .refine((ms) => ms > 0 && ms <= 1440 * MINUTE_MS, 'must be above zero and at most 1d.')
        .default(10_000),
    }),
    stamp: section({ commit_time: field.text.optional(), applied_time: field.text.optional() }).refine(
      ({ commit_time, applied_time }) => !commit_time || commit_time.toLowerCase() !== applied_time?.toLowerCase(),
      'needs two different columns.',
    ),
    stage: field.choice(STAGES).optional(),
    lanes: field.integer(1, 64).default(4),
    server_id: field.integer(1, 2 ** 32 - 1).optional(),
    verify: section({ enabled: field.flag.default(true), delay: field.durationMs.default(2 * MINUTE_MS) }),
    repair: section({
      auto: field.flag.default(true),
      after: field.durationMs.default(5 * MINUTE_MS),
      recheck_after: field.durationMs.default(30 * MINUTE_MS),
    }),
    force_sync: field.flag.default(true),
  })
    .refine(({ source, target }) => !sameServer(source, target) || source.database !== target.database, {
      path: ['target'],
      error: 'is the same database as the source. Name another one.',
    })
    .transform(
      ({ snapshot, stamp, verify, repair, ...rest }) =>
        (name: string): PipelineConfig => ({
          source: rest.source,
          target: rest.target,
          serverId: rest.server_id ?? null,
          settings: {
            name,
            tables: rest.tables,
            schema: rest.schema,
            snapshot: { mode: snapshot.mode, locking: snapshot.locking, lockTimeoutMs: snapshot.lock_timeout },
            stamp: { commitTime: stamp.commit_time ?? null, appliedTime: stamp.applied_time ?? null },
            lanes: rest.lanes,
            stage: rest.stage ?? null,
          },
          checks: {
            verify: { enabled: verify.enabled, delayMs: verify.delay },
            repair: { auto: repair.auto, afterMs: repair.after, recheckAfterMs: repair.recheck_after },
            forceSync: rest.force_sync,
          },
        }),
    );
}
