import type { Change } from '../change/change-log.ts';
import type { Key } from '../change/key.ts';
import type { Write } from '../change/sink.ts';
import type { Problem } from '../replicate/status.ts';

export class Leveller {
  constructor(_parts: object) {}
  async run(_signal: AbortSignal): Promise<void> {}
  async settled(_signal: AbortSignal): Promise<void> {}
  noteChanges(_changes: readonly Change[]): void {}
  noteRefreshed(_written: readonly Write[]): void {}
  wasDeleted(_table: string, _key: Key): boolean {
    return false;
  }
  notices(): Problem[] {
    return [];
  }
}
