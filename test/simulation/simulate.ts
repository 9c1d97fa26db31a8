import { setImmediate } from 'node:timers/promises';
import { describePlan, planFor } from './plan.ts';
import { Schedule } from './schedule.ts';
import { type Violation, World } from './world.ts';

async function play(seed: number, traces: boolean): Promise<World> {
  const world = new World(planFor(seed), traces);
  await new Schedule(world).run();
  // A schedule never leaves the microtask queue, and the test runner needs a turn.
  await setImmediate();
  return world;
}

export async function simulate(seed: number): Promise<Violation | null> {
  return (await play(seed, false)).violation;
}

/** Plays the seed again, and tells all that happened. */
export async function explain(seed: number): Promise<string> {
  const { plan, lines, violation } = await play(seed, true);
  return [
    describePlan(plan),
    ...lines,
    violation ? `Seed ${seed} breaks "${violation.rule}". ${violation.detail}` : `Seed ${seed} breaks nothing.`,
    `Replay it: SIMULATION_SEED=${seed} npx vitest run --project core test/simulation/schedules`,
  ].join('\n');
}
