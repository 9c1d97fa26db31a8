import { z } from 'zod';
import { type PipelineSettings, STAGES } from '../../src/change/settings.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import type { PipelineConfig } from './config.ts';
import { isPlainMap } from './document.ts';
import { byForm, type Fields, section } from './fields.ts';
import { tablesSchema } from './tables-schema.ts';

const MINUTE_MS = 60_000;
const DAY_MS = 1440 * MINUTE_MS;
const MOST_SHARDS = 256;

export const sameServer = (a: MysqlAddress, b: MysqlAddress): boolean =>
  a.host.toLowerCase() === b.host.toLowerCase() && a.port === b.port;

const sameDatabase = (a: MysqlAddress, b: MysqlAddress): boolean => sameServer(a, b) && a.database === b.database;

function fieldsOfPipeline(field: Fields) {
  const list = z
    .array(field.url, 'must be a list of URLs.')
    .min(1, 'must list at least one URL.')
    .max(MOST_SHARDS, `lists more than ${MOST_SHARDS} databases.`)
    .refine(
      (all) => all.every((one) => all.find((other) => sameDatabase(one, other)) === one),
      'lists a database twice.',
    );
  const one = field.url.transform((address) => [address]);
  const unnamedShards = z.never(
    'is a list. To split the rows over several databases, write target: { shards: [...] }.',
  );
  const oneOrList = byForm((input) => (Array.isArray(input) ? list : one));
  return section({
    source: oneOrList,
    target: byForm((input) =>
      isPlainMap(input)
        ? section({ shards: list }).transform(({ shards }) => shards)
        : Array.isArray(input)
          ? unnamedShards
          : one,
    ),
    tables: tablesSchema(field),
    schema: field.choice(['manual', 'mirror']).default('manual'),
    snapshot: section({
      mode: field.choice(['initial', 'never']).default('initial'),
      locking: field.choice(['minimal', 'extended', 'none']).default('minimal'),
      lock_timeout: field.durationMs
        .refine((ms) => ms > 0 && ms <= DAY_MS, 'must be above zero and at most 1d.')
        .default(10_000),
    }),
    stamp: section({ commit_time: field.text.optional(), applied_time: field.text.optional() }).refine(
      ({ commit_time, applied_time }) => !commit_time || commit_time.toLowerCase() !== applied_time?.toLowerCase(),
      'needs two different columns.',
    ),
    stage: field.choice(STAGES).optional(),
    lanes: field.integer(1, 64).default(4),
    server_id: field.integer(1, 2 ** 32 - 1 - 3 * MOST_SHARDS).optional(),
    verify: section({
      enabled: field.flag.default(true),
      delay: field.durationMs.default(2 * MINUTE_MS),
      replica: oneOrList.default([]),
      sweep_every: field.durationMs
        .refine((ms) => ms >= 1000, 'must be at least 1s. Leave it out for no schedule.')
        .optional(),
      sweep_load: field.integer(1, 100).optional(),
    }),
    repair: section({
      auto: field.flag.default(true),
      after: field.durationMs.default(5 * MINUTE_MS),
      recheck_after: field.durationMs.default(30 * MINUTE_MS),
    }),
    force_sync: field.flag.default(true),
    gates: section({
      min_verify: field.durationMs.default(DAY_MS),
      min_shadow: field.durationMs.default(7 * DAY_MS),
      max_lag: field.durationMs.default(1000),
      min_checked: field.integer(0, Number.MAX_SAFE_INTEGER).default(1),
      max_mismatches: field.integer(0, Number.MAX_SAFE_INTEGER).default(0),
    }),
    old_tool: section({
      stamp_column: field.text.optional(),
      unit: field.choice(['s', 'ms', 'us']).default('ms'),
      max_lag: field.durationMs.optional(),
      start: field.command.optional(),
      stop: field.command.optional(),
    }),
  });
}

type Given = z.infer<ReturnType<typeof fieldsOfPipeline>>;

/** Settings that are each valid, but cannot go together. */
function conflicts({ source, target, verify, schema, tables }: Given): [path: string[], message: string][] {
  const found: [string[], string][] = [];
  if (source.some((from) => target.some((to) => sameDatabase(from, to))))
    found.push([['target'], 'is the same database as the source. Name another one.']);
  if (verify.replica.length > 0 && verify.replica.length !== target.length)
    found.push([['verify', 'replica'], 'must list one replica for each shard of the target, in the same order.']);
  const renames = tables.some(({ rules }) => rules.rename !== null || rules.renameColumns.length > 0);
  if (schema === 'mirror' && (source.length > 1 || renames))
    found.push([
      ['schema'],
      'cannot be mirror with merged sources or renames, as no statement could be replayed as it is. Use manual.',
    ]);
  for (const { pattern, rules } of tables) {
    const path = ['tables', pattern];
    if (rules.shardBy?.method === 'ranges' && rules.shardBy.bounds.length !== target.length - 1) {
      found.push([
        [...path, 'shard_by', 'ranges'],
        `must list ${target.length - 1} values: the first of each shard but the first.`,
      ]);
    }
    if (rules.rename === null) continue;
    if (/[*?[{]/.test(pattern)) found.push([[...path, 'rename'], 'needs an exact table name, not a glob.']);
    if (tables.some((other) => other.pattern !== pattern && (other.rules.rename ?? other.pattern) === rules.rename)) {
      found.push([[...path, 'rename'], 'is also where another table goes. Give each its own.']);
    }
  }
  return found;
}

function settingsOf(name: string, given: Given): PipelineSettings {
  const { snapshot, stamp, verify, repair, gates, old_tool } = given;
  return {
    name,
    tables: given.tables,
    schema: given.schema,
    snapshot: { mode: snapshot.mode, locking: snapshot.locking, lockTimeoutMs: snapshot.lock_timeout },
    stamp: { commitTime: stamp.commit_time ?? null, appliedTime: stamp.applied_time ?? null },
    lanes: given.lanes,
    stage: given.stage ?? null,
    verify: {
      enabled: verify.enabled,
      delayMs: verify.delay,
      sweepEveryMs: verify.sweep_every ?? null,
      sweepLoad: verify.sweep_load ? verify.sweep_load / 100 : null,
    },
    repair: { auto: repair.auto, afterMs: repair.after, recheckAfterMs: repair.recheck_after },
    forceSync: given.force_sync,
    gates: {
      minVerifyMs: gates.min_verify,
      minShadowMs: gates.min_shadow,
      maxLagMs: gates.max_lag,
      minChecked: gates.min_checked,
      maxMismatches: gates.max_mismatches,
    },
    oldTool: {
      stampColumn: old_tool.stamp_column ?? null,
      unit: old_tool.unit,
      // A short delay says that changes arrive within it.
      maxLagMs: old_tool.max_lag ?? Math.min(MINUTE_MS, verify.delay),
      start: old_tool.start ?? null,
      stop: old_tool.stop ?? null,
    },
  };
}

/** Gives a function that completes the pipeline's config with its name. */
export function pipelineSchema(field: Fields) {
  return fieldsOfPipeline(field).transform((given, context) => {
    for (const [path, message] of conflicts(given)) context.addIssue({ code: 'custom', path, message });
    return (name: string): PipelineConfig => ({
      settings: settingsOf(name, given),
      sources: given.source,
      targets: given.target,
      replicas: given.verify.replica,
      serverId: given.server_id ?? null,
    });
  });
}
