import type { PipelineStatus } from '../../control/api.ts';

/** Parked rows go with their partition, so an empty DLQ here says nothing of the group's. */
export function otherDlqsNote({ name, consuming }: Pick<PipelineStatus, 'name' | 'consuming'>): string[] {
  const agents = consuming?.members.length ?? 0;
  return agents > 1 ? [`${name} has ${agents} agents, and each has a DLQ of its own. Ask the others too.`] : [];
}
