import type { Catalog } from '../../../src/change/catalog.ts';
import type { ChangeLog, Position } from '../../../src/change/change-log.ts';
import { Fault } from '../../../src/change/fault.ts';
import { type Finding, finding } from '../../../src/change/finding.ts';
import { noSource } from '../../../src/change/no-source.ts';
import { selectTables } from '../../../src/change/selection.ts';
import type { TableSchema } from '../../../src/change/table.ts';
import { Scope } from '../../../src/change/waiting.ts';
import type { MysqlAddress } from '../../../src/mysql/address.ts';
import { Pool } from '../../../src/mysql/pool.ts';
import { inspectPairs } from '../../../src/mysql/preflight/preflight.ts';
import { ensureDatabase } from '../../../src/mysql/schema/ensure-database.ts';
import { MysqlCatalog } from '../../../src/mysql/schema/mysql-catalog.ts';
import { MysqlStatementRunner } from '../../../src/mysql/schema/mysql-statement-runner.ts';
import type { UnaidedPorts } from '../../../src/replicate/ports.ts';
import { Renames } from '../../../src/replicate/renames.ts';
import { type Problem, problemOf } from '../../../src/replicate/status.ts';
import { lowerCased } from '../../../src/replicate/table-fit.ts';
import { actingKeys } from '../../../src/unaided/cascade-rules.ts';
import { cascadeUnfollowed } from '../../../src/unaided/faults.ts';
import { unstamped } from '../../../src/unaided/unstamped.ts';
import type { SourceConfig } from '../../config/config.ts';
import type { Origin, OriginPorts, Run, TargetSide } from '../origin.ts';

export interface UnaidedLog {
  /** For people to read. It holds no password. */
  readonly label: string;
  /** Names the log. A checkpoint is good for no other. */
  readonly name: string;
  /** Whether every reading from a position gives the same changes, in the order in which the source made them. */
  readonly isTotallyOrdered: boolean;
  /**
   * Called once for each run of each shard. `tables` is the target's catalog, by the source's names and without stamps.
   */
  openLog(run: Run, target: TargetSide, tables: Catalog): ChangeLog;
  /** Where a pipeline that has never run starts. */
  start(run: Run): Promise<Position>;
  /** How an operator starts over after a gap, as a sentence. It replaces any advice to run `tandem resync`. */
  readonly startOver: string;
  /** What stands in the way on the log's side. The target is inspected here. */
  inspect?(targets: readonly MysqlAddress[], signal: AbortSignal): Promise<Finding[]>;
  /** For a log in no total order: what the target's selected tables, less their ignored columns, mean for it. */
  inspectTables?(tables: readonly TableSchema[]): Finding[];
  /** What needs a person though replication goes on. */
  notices?(): readonly Problem[];
  readonly settled?: UnaidedPorts['settled'];
}

/**
 * An origin that has a log of changes, and no source to ask. Spread it to add `details` or `watch`.
 *
 * The log:
 * - has one reader. `head()` is what `wait` waits for, and is asked every few seconds; `visible()` is never asked.
 * - gives an empty batch about twice a second while it is quiet, and throws a transient fault for what may mend itself.
 *   The engine may give up a reading at any batch, and read again from an earlier position.
 * - may leave out cells (`whole: false`), which are taken from the last known row. An update or delete needs the key in
 *   `before`. A row with an `unfitCell` is parked with that cause.
 * - gives schema changes as `classifyStatement` makes them. A statement's position is the same at every reading.
 *   A log that makes up for what an ALTER does to values, as by a copy of the table, gives it `refilled: []`.
 * - sets `skipsCascades` on changes that were made with foreign key checks off.
 *
 * The engine:
 * - copies nothing. A snapshot is a stretch of the log: CREATE TABLE, then inserts in any order of tables.
 * - has written or parked all before `store.record.checkpoint`, cascades included. A parked row is kept whole, so that
 *   replay and repair can write it. Rows that only clash on a unique index are retried at once.
 * - waits, naming the cause, at a change to a selected table that the target lacks or that has no key.
 * - runs each statement once, and applies the target's own cascade rules. Cascades need a total order and one shard;
 *   otherwise tables that have them are refused.
 * - runs no delayed check, and refuses sweeps, `resync`, forceSync and stages other than `live`.
 */
export function unaidedOrigin(config: SourceConfig, log: UnaidedLog): Origin {
  return {
    label: log.label,
    withoutSource: { startOver: log.startOver },
    breakers: [],
    watch() {},
    async inspect(targets, writes, signal) {
      const ofServers = await inspectPairs({ settings: config.settings, sources: [], targets, writes }, signal);
      const own = await inspectUnaided(config, log, targets, signal);
      return [...((await log.inspect?.(targets, signal)) ?? []), ...ofServers, ...own];
    },
    look: () => [],
    ensureTarget: (target, signal) => ensureDatabase(null, target, signal),
    connect: (run) => connect(config, log, run),
  };
}

function connect({ settings }: SourceConfig, given: UnaidedLog, run: Run): OriginPorts {
  const { target } = run;
  if (!target) throw noSource('Publishing to a topic');
  const { pool, rows, naming, fenced } = target;
  const catalog = unstamped(target.catalog, settings.stamp);
  const log = given.openLog(run, target, catalog);
  const statements = new MysqlStatementRunner({
    target: pool,
    naming,
    fenced,
    stamp: settings.stamp,
    store: run.store,
  });
  const snapshots = {
    open: () => Promise.reject(noSource('A snapshot')),
    start: async () => ({ position: await given.start(run), timeUs: 0 }),
  };
  return {
    source: { name: given.name, log, rows, catalog, snapshots, members: [{ log, rows, catalog }] },
    check: { delayedLog: log, spareLog: log, source: rows, sourceDigests: [] },
    editorFor: () => statements.editor,
    unaided: {
      isTotallyOrdered: given.isTotallyOrdered,
      statements,
      settled: given.settled,
      notices: () => given.notices?.() ?? [],
    },
  };
}

/** What the config or the target's tables ask for that only a source can give. */
async function inspectUnaided(
  { settings }: SourceConfig,
  { isTotallyOrdered, inspectTables }: UnaidedLog,
  targets: readonly MysqlAddress[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const { stage, verify, tables } = settings;
  const asked = [
    stage !== null && stage !== 'live' && `Stage ${stage}`,
    verify.sweepEveryMs !== null && '`verify.sweep_every`',
    targets.length > 1 && tables.some(({ rules }) => rules.shardBy?.parent) && "Taking a row's shard from its parent",
  ].filter((what) => what !== false);
  const problems = asked.map((what) => ({ ...problemOf(noSource(what)), next: 'Take that out of the config.' }));
  const warnings: Finding[] = [];
  const [first] = targets;
  if (first && (!isTotallyOrdered || targets.length > 1)) {
    using scope = new Scope(signal);
    const catalog = new Renames(settings).catalog(new MysqlCatalog(new Pool(first, 1, scope.signal)));
    // A target that cannot be described is a finding already.
    await catalog.describe().catch((error: unknown) => (error instanceof Fault ? null : Promise.reject(error)));
    const selection = selectTables(settings);
    problems.push(...actingKeys(catalog.tables, selection).map(cascadeUnfollowed));
    const written = [...catalog.tables.values()].flatMap((schema) => {
      const rules = selection.rulesFor(schema.name);
      const ignored = lowerCased(rules?.ignoreColumns ?? []);
      return rules
        ? [{ ...schema, columns: schema.columns.filter(({ name }) => !ignored.includes(name.toLowerCase())) }]
        : [];
    });
    warnings.push(...(inspectTables?.(written) ?? []));
  }
  return [...problems.map((problem) => finding('error', problem)), ...warnings];
}
