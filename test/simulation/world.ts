import { Clock } from './clock.ts';
import type { Hazard, Plan } from './plan.ts';
import { Random } from './random.ts';

export type Rule =
  | 'converges'
  | 'nothing vanishes'
  | 'no going back'
  | 'no guess'
  | 'discard stands'
  | 'keeps a copy'
  | 'keeps its indexes'
  | 'stage holds'
  | 'believes no other history'
  | 'no false alarm'
  | 'no missed fault'
  | 'wait'
  | 'no hang'
  | 'drains'
  | 'no stop'
  | 'port contract';

export interface Violation {
  readonly rule: Rule;
  readonly detail: string;
}

/** What every part of one schedule shares. */
export class World {
  readonly plan: Plan;
  readonly clock = new Clock();
  readonly lines: string[] = [];
  /** Null unless a trace is wanted, so that `trace?.(…)` costs nothing. */
  readonly trace: ((who: string, what: string) => void) | null;
  /** By the server's name. */
  readonly downUntilMs = new Map<string, number>();
  /** Between bursts no connection fails. */
  isCalm = false;
  /** A source or the state has gone back in time during this burst, so saved positions promise nothing. */
  wentBack = false;
  isOver = false;
  violation: Violation | null = null;

  constructor(plan: Plan, traces: boolean) {
    this.plan = plan;
    this.trace = traces
      ? (who, what) =>
          this.isOver || this.lines.push(`${this.clock.nowMs.toFixed(1).padStart(8)} ms  ${who.padEnd(8)} ${what}`)
      : null;
  }

  has(hazard: Hazard): boolean {
    return this.plan.hazards.has(hazard);
  }

  random(purpose: string): Random {
    return new Random(this.plan.seed, purpose);
  }

  /** The first violation ends the schedule. */
  fail(rule: Rule, detail: string): void {
    if (!this.isOver) this.violation ??= { rule, detail };
  }
}
