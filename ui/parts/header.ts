import { type AgentStatus, formatCount, plural } from '../../agent/control/api.ts';
import { spread } from '../draw/layout.ts';
import { bold, dim, type Row, type Tone, widthOf } from '../draw/text.ts';
import { roughly } from '../draw/words.ts';
import type { AgentLink } from '../hooks/use-agent.ts';

export function titleRow(
  status: AgentStatus,
  titles: readonly string[],
  shown: number,
  readOnly: boolean,
  width: number,
): Row {
  const tabs = titles.flatMap((title, at): Row => {
    // The brackets say which is shown where there are no styles.
    if (at === shown) return [{ ...bold(`[${at + 1} ${title}]`, 'busy') }];
    return [dim(` ${at + 1} `), `${title} `];
  });
  const mode = readOnly ? [bold('read-only', 'warning')] : [];
  const left = [...(width < 80 ? [] : [bold('Tandem'), ' ']), ...tabs];
  const up = `${status.version}  up ${roughly(status.uptime_ms)}`;
  const about = [`${status.config}  ${up}`, up].map((text) => [dim(text), ...(readOnly ? ['  ', ...mode] : [])]);
  return spread(left, about.find((row) => widthOf([...left, ...row]) + 2 <= width) ?? mode, width);
}

function verdict({ status: { alerts, pipelines }, stale }: AgentLink): readonly [Tone, string, string] {
  if (stale?.problem?.code === 'permission_denied') return ['bad', 'STALE', stale.problem.message];
  if (stale)
    return ['warning', 'STALE', `The agent does not answer. Figures are ${roughly(stale.silentMs)} old. Reconnecting.`];
  const names = [...new Set(alerts.map(({ pipeline }) => pipeline))];
  if (names.length > 0) return ['bad', 'ATTENTION', `A person is needed for ${names.join(', ')}.`];
  const states = [...Map.groupBy(pipelines, ({ state }) => state)].map(([state, { length }]) => `${length} ${state}`);
  const parked = pipelines.reduce((sum, { dlq }) => sum + dlq.open, 0);
  const drills = pipelines.filter(({ drills }) => drills.length > 0).length;
  const facts = [
    `${pipelines.length === 1 ? 'Pipeline' : 'Pipelines'}: ${states.join(', ') || 'none'}.`,
    drills > 0 && `${plural(drills, 'drill')} running.`,
    parked > 0 && `${formatCount(parked)} in the DLQ.`,
  ];
  return ['good', 'OK', `Nobody is needed. ${facts.filter(Boolean).join(' ')}`];
}

/** The one line that says whether anything needs a person. `advice` names the key to press. */
export function headline(link: AgentLink, advice: Row, width: number): Row {
  const [tone, word, sentence] = verdict(link);
  return spread([{ ...bold(` ${word} `, tone), inverse: true }, ` ${sentence}`], link.stale ? [] : advice, width);
}
