import type { Runtime } from '../../../src/change/runtime.ts';
import type { State } from '../../../src/state/state.ts';
import type { CopyConfig } from '../../config/config.ts';
import type { ShippedChanges } from '../../config/shipped-changes-schema.ts';
import type { Runner } from '../../pipeline/runner.ts';
import { DownloadRunner } from './download-runner.ts';
import { SiteSupervisor } from './supervisor.ts';

export const startSite = (config: CopyConfig, given: ShippedChanges, state: State, runtime: Runtime): Runner =>
  given.mode === 'download'
    ? new DownloadRunner(config.settings.name, given, state, runtime)
    : new SiteSupervisor(config, given, state, runtime);
