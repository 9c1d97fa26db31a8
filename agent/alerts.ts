import type { AlertLimits } from './config/config.ts';
import type { Alert, PipelineStatus, Problem } from './control/api.ts';
import { formatDuration, plural } from './text/quantities.ts';

/** Why a pipeline needs a person; nothing when it does not. */
export function alertsOf(status: PipelineStatus, limits: AlertLimits): Alert[] {
  const { name, state, problem, lag_ms, dlq, tables } = status;
  const problems: Problem[] = [];
  if (state === 'stopped' || state === 'retrying') {
    problems.push(problem ?? { code: state, message: `It is ${state}.`, next: "Look at the agent's log." });
  } else if (lag_ms !== null && lag_ms > limits.lagMs) {
    problems.push({
      code: 'lag_high',
      message: `Lag is ${formatDuration(lag_ms)}, over the limit of ${formatDuration(limits.lagMs)}.`,
      next:
        state === 'paused'
          ? `Run \`tandem resume ${name}\`.`
          : 'If it is not falling, look for load or locks on the target.',
    });
  }
  for (const table of tables.filter(({ state }) => state === 'held')) {
    const { code = 'table_held', message = '', next = "Look at the agent's log." } = table.problem ?? {};
    problems.push({ code, message: `Table ${table.name} is held. ${message}`.trim(), next });
  }
  if (dlq.oldest_age_ms !== null && dlq.oldest_age_ms > limits.dlqAgeMs) {
    problems.push({
      code: 'dlq_old',
      message: `The DLQ has held ${plural(dlq.open, 'row')} for up to ${formatDuration(dlq.oldest_age_ms)}, over the limit of ${formatDuration(limits.dlqAgeMs)}.`,
      next: `See why with \`tandem dlq list ${name}\`.`,
    });
  }
  return problems.map((found) => ({ pipeline: name, ...found }));
}
