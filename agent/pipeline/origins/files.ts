import type { SourceConfig } from '../../config/config.ts';
import type { FileChanges } from '../../config/file-changes-schema.ts';
import type { Origin, OriginContext } from '../../pipeline/origin.ts';

export function filesOrigin(_config: SourceConfig, _given: FileChanges, _context: OriginContext): Origin {
  throw new Error('the config refuses this origin');
}
