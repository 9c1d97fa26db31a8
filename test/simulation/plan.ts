import { DESIGNS } from './designs.ts';
import { Placement, REGION } from './placement.ts';
import { Random } from './random.ts';
import type { Design } from './tables.ts';

/**
 * The seeds below this give one long burst of writes from one source to one shard, which is where races in the stream
 * show best. The seeds from here on are wide: they have several bursts, and draw from the wide hazards too.
 */
export const FIRST_WIDE_SEED = 1_000_001;

/** The share of schedules that have each hazard. Few at a time, since one hazard's remedy can hide another's damage. */
const HAZARDS = {
  lateVisibility: 0.4,
  largeTransactions: 0.25,
  partialImages: 0.15,
  unloggedRows: 0.04,
  truncates: 0.15,
  addedColumns: 0.15,
  rejectedRows: 0.15,
  inexactSnapshot: 0.3,
  slowLog: 0.5,
  flakyConnections: 0.3,
  outages: 0.15,
  crashes: 0.5,
  restarts: 0.1,
  pauses: 0.3,
  resyncs: 0.1,
  purgedLog: 0.06,
  lostWrites: 0.1,
  forceSyncs: 0.6,
  waits: 0.4,
  oldTool: 0.2,
  leftOutTable: 0.08,
};

const WIDE_HAZARDS = {
  shards: 0.4,
  mergedSources: 0.2,
  /** The target has its tables already, with rows in them that the source has purged. */
  history: 0.35,
  oldTool: 0.3,
  /** The old tool is the server's own replication, in IDEMPOTENT mode. */
  idempotentReplica: 0.4,
  stageMoves: 0.6,
  leftOutTable: 0.2,
  renamedTables: 0.12,
  droppedPartitions: 0.12,
  /** Somebody writes to the target between bursts. An operator sweeps, and discards or replays some of the entries. */
  damage: 0.3,
  repair: 0.3,
  restoredSource: 0.12,
  restoredState: 0.1,
  lostState: 0.06,
};

export type Hazard = keyof typeof HAZARDS | keyof typeof WIDE_HAZARDS;

/** Each hazard with those that it rules out, in order of precedence. */
const EXCLUSIONS: [Hazard, Hazard[]][] = [
  // An old tool would have to deal with these itself, and what it lost would not be Tandem's doing.
  ['oldTool', ['lostWrites', 'rejectedRows', 'restoredSource']],
  // A server's own replication copies one database as it is.
  ['shards', ['idempotentReplica']],
  ['mergedSources', ['idempotentReplica', 'addedColumns']],
  // The model does not follow a row that only the target has, or a column, back in time.
  ['history', ['lostWrites']],
  ['damage', ['lostWrites']],
  ['restoredSource', ['addedColumns']],
  // The receipt that would expose a target's loss is in the state.
  ['restoredState', ['lostWrites']],
  ['lostState', ['lostWrites']],
];

const NEED_MANUAL_SCHEMA: Hazard[] = ['oldTool', 'history', 'mergedSources', 'renamedTables', 'droppedPartitions'];

function hazardsFor(seed: number, isWide: boolean): Set<Hazard> {
  const shares = Object.entries(isWide ? { ...HAZARDS, ...WIDE_HAZARDS } : HAZARDS) as [Hazard, number][];
  const hazards = new Set(shares.flatMap(([hazard, share]) => (new Random(seed, hazard).chance(share) ? hazard : [])));
  for (const [hazard, others] of EXCLUSIONS) if (hazards.has(hazard)) for (const other of others) hazards.delete(other);
  if (!hazards.has('oldTool'))
    for (const hazard of ['idempotentReplica', 'stageMoves'] as const) hazards.delete(hazard);
  return hazards;
}

const withRegion = (design: Design): Design => ({ ...design, columns: design.columns.toSpliced(-1, 0, REGION) });

export type Plan = ReturnType<typeof planFor>;

/** What kind of schedule a seed gives. */
export function planFor(seed: number) {
  const random = new Random(seed, 'plan');
  const isWide = seed >= FIRST_WIDE_SEED;
  const hazards = hazardsFor(seed, isWide);
  // Every third schedule also verifies. A target that lost or refused a row is truly wrong, so it has neither.
  const verifies = seed % 3 === 0 && !hazards.has('lostWrites') && !hazards.has('rejectedRows');
  const database = random.pick(
    isWide
      ? (['plain', 'unique', 'levels', 'levels', 'levels', 'compound', 'coded', 'tree'] as const)
      : (['plain', 'unique', 'unique', 'levels', 'levels', 'compound', 'coded', 'tree'] as const),
  );
  const designs = DESIGNS[database](random).map((design) => (hazards.has('shards') ? withRegion(design) : design));
  const leftOut = hazards.has('leftOutTable') && designs.length > 1 ? random.pick(designs.slice(0, -1)) : null;
  const firstStage = hazards.has('stageMoves') ? 'verify' : hazards.has('oldTool') ? 'shadow' : 'live';
  return {
    seed,
    isWide,
    database,
    verifies,
    /** The first copy inserts in bulk and postpones indexes, as it does for tables far larger than these. */
    copiesInBulk: seed % 10 === 9,
    hazards,
    designs,
    copied: designs.filter((design) => design !== leftOut).map(({ name }) => name),
    lanes: random.pick([1, 2, 4, 4]),
    stamps: random.chance(0.4),
    mirror: !NEED_MANUAL_SCHEMA.some((hazard) => hazards.has(hazard)) && random.chance(0.3),
    /** How many values a key column takes. The fewer, the more often two changes meet. */
    keys: random.pick([2, 3, 4, 6]),
    /** In each burst. */
    transactions: random.pick(isWide ? [2, 4, 8, 20] : [6, 15, 30, 50]),
    /** In each burst the source is written, and things go wrong, for about this long. */
    busyMs: random.pick(isWide ? [200, 500, 1200] : [400, 1000, 2500]),
    bursts: isWide ? random.between(2, 3) : 1,
    sources: hazards.has('mergedSources') ? 2 : 1,
    placement: new Placement(hazards.has('shards') ? random.pick([2, 2, 3]) : 1, designs, random),
    /** The stage in the config. With one, Tandem adopts the tables that the target has. */
    stage: hazards.has('oldTool') || hazards.has('history') ? firstStage : null,
  } as const;
}

export function describePlan({ hazards, designs, ...facts }: Plan): string {
  const references = designs.flatMap(({ name, references }) =>
    references.map(
      (to) =>
        `${name}(${to.columns}) -> ${to.parent}(${to.parentColumns}): on delete ${to.onDelete}, on update ${to.onUpdate}`,
    ),
  );
  const settings = Object.entries(facts).map(([name, value]) => `${name}=${value}`);
  return [settings.join(' '), `hazards: ${[...hazards].join(' ')}`, ...references].join('\n');
}
