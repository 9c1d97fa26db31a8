import { DESIGNS } from './designs.ts';
import { Random } from './random.ts';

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

export type Hazard = keyof typeof HAZARDS;

export type Plan = ReturnType<typeof planFor>;

/** What kind of schedule a seed gives. */
export function planFor(seed: number) {
  const random = new Random(seed, 'plan');
  const hazards = new Set(
    (Object.keys(HAZARDS) as Hazard[]).filter((hazard) => new Random(seed, hazard).chance(HAZARDS[hazard])),
  );
  // An old tool would have to deal with these itself, and what it lost would not be Tandem's doing.
  if (hazards.has('oldTool')) for (const hazard of ['lostWrites', 'rejectedRows'] as const) hazards.delete(hazard);
  // Every third schedule also verifies. A target that lost or refused a row is truly wrong, so it has neither.
  const verifies = seed % 3 === 0 && !hazards.has('lostWrites') && !hazards.has('rejectedRows');
  const database = random.pick(['plain', 'unique', 'unique', 'levels', 'levels', 'compound', 'coded', 'tree'] as const);
  const designs = DESIGNS[database](random);
  const leftOut = hazards.has('leftOutTable') && designs.length > 1 ? random.pick(designs.slice(0, -1)) : null;
  return {
    seed,
    database,
    verifies,
    hazards,
    designs,
    copied: designs.filter((design) => design !== leftOut).map(({ name }) => name),
    lanes: random.pick([1, 2, 4, 4]),
    stamps: random.chance(0.4),
    mirror: !hazards.has('oldTool') && random.chance(0.3),
    /** How many values a key column takes. The fewer, the more often two changes meet. */
    keys: random.pick([2, 3, 4, 6]),
    transactions: random.pick([6, 15, 30, 50]),
    /** The source is written, and things go wrong, for about this long. */
    busyMs: random.pick([400, 1000, 2500]),
  };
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
