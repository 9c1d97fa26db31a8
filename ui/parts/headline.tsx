import { Text } from 'ink';
import { type AgentStatus, formatDuration, visible } from '../../agent/control/api.ts';
import type { AgentLink } from '../use-agent.ts';
import { Line, paint, type Tone } from './line.tsx';

function countStates({ pipelines }: AgentStatus): string {
  const byState = Map.groupBy(pipelines, ({ state }) => state);
  return [...byState].map(([state, { length }]) => `${length} ${state}`).join(', ') || 'none';
}

function verdict({ status, stale }: AgentLink): readonly [Tone, string, string] {
  if (stale && !status) return ['bad', 'NO AGENT', 'Nothing answers yet. Trying again.'];
  if (stale) {
    const age = formatDuration(Math.floor(stale.silentMs / 1000) * 1000 || 1000);
    return ['warning', 'STALE', `The agent does not answer. These figures are ${age} old. Reconnecting.`];
  }
  if (!status) return ['busy', 'CONNECTING', ''];
  const names = [...new Set(status.alerts.map(({ pipeline }) => pipeline))];
  if (names.length > 0) return ['bad', 'ATTENTION', `A person is needed for ${visible(names.join(', '))}.`];
  return ['good', 'OK', `Nobody is needed. Pipelines: ${countStates(status)}.`];
}

/** The one line that says whether anything needs a person. */
export function Headline({ link }: { readonly link: AgentLink }) {
  const [tone, word, sentence] = verdict(link);
  return (
    <Line>
      <Text bold inverse {...paint(tone)}>{` ${word} `}</Text> {sentence}
    </Line>
  );
}
