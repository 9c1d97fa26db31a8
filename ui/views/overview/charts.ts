import type { PipelineHistory } from '../../../agent/control/api/history.ts';
import { chart, type Series } from '../../draw/chart.ts';
import type { Row } from '../../draw/text.ts';

/** The shortest that holds the history is shown, so that a young agent's charts fill soon. */
const SPANS_MS = [30_000, 60_000, 180_000, 360_000, 900_000];

type Units = readonly (readonly [name: string, size: number])[];

const LAG_UNITS: Units = [
  ['ms', 1],
  ['s', 1000],
  ['min', 60_000],
  ['h', 3_600_000],
];
const RATE_UNITS: Units = [
  ['per s', 1],
  ['thousand per s', 1000],
];

export interface Plot {
  readonly unit: string;
  readonly rows: readonly Row[];
}

export function plots({ step_ms, lag_ms, changes_per_s }: PipelineHistory, width: number, height: number) {
  const spanMs = SPANS_MS.find((span) => span * 1.5 >= lag_ms.length * step_ms) ?? lag_ms.length * step_ms;
  const steps = spanMs / step_ms;
  const labelAt = (share: number) => {
    const agoS = Math.round((spanMs * (1 - share)) / 1000);
    return spanMs <= 60_000 ? `-${agoS} s` : `-${Number((agoS / 60).toFixed(1))} min`;
  };
  const plot = (all: Series['values'], units: Units, tone: Series['tone']): Plot => {
    const recent = Array.from({ length: steps }, (_, at) => all[all.length - steps + at] ?? null);
    const highest = Math.max(...recent.map((value) => value ?? 0));
    const [unit, size] = units.findLast((one, at) => at === 0 || highest >= one[1] * 3) ?? ['', 1];
    const values = recent.map((value) => value && value / size);
    return { unit, rows: chart({ values, labelAt, tone }, width, height) };
  };
  return { lag: plot(lag_ms, LAG_UNITS, 'busy'), rate: plot(changes_per_s, RATE_UNITS, 'good') };
}
