import type { PipelineInputs } from '../replicate/assemble.ts';
import type { RepairStatus } from '../replicate/status.ts';

export class Repairer {
  constructor(_parts: object) {}
  async run(_signal: AbortSignal): Promise<void> {}
}

export function repairStatus({ settings, tally }: Pick<PipelineInputs, 'settings' | 'store' | 'tally'>): RepairStatus {
  return { on: settings.repair.auto, in_file: settings.repair.auto, braked: [], repaired: tally.repaired };
}
