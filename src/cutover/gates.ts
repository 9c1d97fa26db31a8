import { type PipelineSettings, STAGES, type Stage } from '../change/settings.ts';

export type GateName =
  'time_in_verify' | 'time_in_shadow' | 'lag' | 'rows_checked' | 'open_mismatches' | 'clean_sweep' | 'replicas_ready';

/** Sent as it is by the control API. Times are in milliseconds. */
export interface GateStatus {
  readonly name: GateName;
  readonly passes: boolean;
  /** Null when it is not known: a shard is not running, or there has been no sweep in this stage. */
  readonly value: number | null;
  readonly bound: 'at_least' | 'at_most';
  readonly threshold: number;
  /** The table that the value is of; null for what holds for the whole pipeline. */
  readonly table: string | null;
}

/** What is known of one table, over all shards, since it entered its stage. */
export interface Evidence {
  readonly table: string;
  readonly stage: Stage;
  readonly inStageMs: number;
  readonly lagMs: number | null;
  readonly checkedRows: number;
  readonly openMismatches: number;
  readonly sweep: { readonly rows: number; readonly differences: number } | null;
}

const isForward = (from: Stage, to: Stage): boolean => STAGES.indexOf(to) > STAGES.indexOf(from);

export const stageAfter = (stage: Stage): Stage | null => STAGES[STAGES.indexOf(stage) + 1] ?? null;

export function gate(
  name: GateName,
  table: string | null,
  value: number | null,
  bound: GateStatus['bound'],
  threshold: number,
): GateStatus {
  const passes = value !== null && (bound === 'at_least' ? value >= threshold : value <= threshold);
  return { name, passes, value, bound, threshold, table };
}

/** A step back has no gates, and nor has the step to `verify`, which writes nothing. A skipped stage took no time. */
export function gatesFor(evidence: Evidence, to: Stage, limits: PipelineSettings['gates']): GateStatus[] {
  const { table, stage, sweep } = evidence;
  if (!isForward(stage, to) || to === 'verify') return [];
  const timeIn = (wanted: Stage) => (stage === wanted ? evidence.inStageMs : 0);
  const swept = gate('clean_sweep', table, sweep?.differences ?? null, 'at_most', limits.maxMismatches);
  const sweptRows = swept.passes && sweep ? sweep.rows : null;
  // An empty table has no row to check.
  const rowsNeeded = sweptRows === 0 ? 0 : limits.minChecked;
  return [
    ...(stage === 'shadow' ? [] : [gate('time_in_verify', table, timeIn('verify'), 'at_least', limits.minVerifyMs)]),
    ...(to === 'live' ? [gate('time_in_shadow', table, timeIn('shadow'), 'at_least', limits.minShadowMs)] : []),
    gate('lag', null, evidence.lagMs, 'at_most', limits.maxLagMs),
    gate('rows_checked', table, evidence.checkedRows + (sweptRows ?? 0), 'at_least', rowsNeeded),
    gate('open_mismatches', table, evidence.openMismatches, 'at_most', limits.maxMismatches),
    swept,
  ];
}

/** Of each kind of gate, the one that is furthest from passing. */
export function worstGates(gates: readonly GateStatus[]): GateStatus[] {
  const margin = ({ value, bound, threshold }: GateStatus) =>
    value === null ? Number.NEGATIVE_INFINITY : bound === 'at_least' ? value - threshold : threshold - value;
  return [...Map.groupBy(gates, ({ name }) => name).values()].map((same) =>
    same.reduce((worst, one) => (margin(one) < margin(worst) ? one : worst)),
  );
}
