import type { PipelineInputs } from '../replicate/assemble.ts';
import type { ForceSyncStatus } from '../replicate/status.ts';

export function forceSyncStatus({ settings }: Pick<PipelineInputs, 'settings' | 'store'>): ForceSyncStatus {
  return { on: settings.forceSync, in_file: settings.forceSync, calls: 0, already_delivered: 0 };
}
