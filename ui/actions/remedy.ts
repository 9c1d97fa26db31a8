import type { AgentStatus, Alert, PipelineStatus } from '../../agent/control/api.ts';
import { bold, type Row } from '../draw/text.ts';
import { KEYS } from '../keys.ts';
import type { Session } from '../session.ts';
import { viewsFor } from '../views/views.ts';

type Remedy = readonly [key: string, does: string];

/** The key of the Overview that does an alert's next step. The agent names that step by its command. */
function remedyFor({ next }: Alert, { state, drills }: PipelineStatus, status: AgentStatus): Remedy {
  const viewKey = (title: string) => String(viewsFor(status).findIndex((view) => view.title === title) + 1);
  const command = /`tandem (resume|resync|reload|repair|drill|verify|dlq|stage|shadow|cutover)\b/.exec(next)?.[1];
  if (drills.length > 0) return [KEYS.drill.label, 'ends the drill'];
  if (command === 'resync') return [KEYS.resync.label, 'resyncs'];
  if (command === 'reload') return [KEYS.reload.label, 'reloads the config'];
  if (command === 'repair') return [KEYS.approve.label, 'approves the repair'];
  if (command === 'verify') return [KEYS.sweep.label, 'sweeps'];
  if (command === 'dlq') return [viewKey('DLQ'), 'opens the DLQ'];
  if (command === 'stage' || command === 'shadow' || command === 'cutover')
    return [viewKey('Cutover'), 'opens Cutover'];
  if (state === 'paused' || state === 'stopped') return [KEYS.pause.label, 'resumes'];
  return [KEYS.open.label, 'shows more'];
}

/** For the selected pipeline's most urgent alert. */
export function remedyWords({ status, pipeline, blocked }: Session): Row {
  const alert = status.alerts.find((one) => one.pipeline === pipeline.name);
  if (!alert || blocked) return [];
  const [key, does] = remedyFor(alert, pipeline, status);
  return [{ ...bold(` ${key} `), inverse: true }, ` ${does}`];
}
