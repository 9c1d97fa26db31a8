import type { Fault } from '../../src/change/fault.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import type { SyncResult } from '../control/api/force-sync.ts';
import type { PipelineStatus } from '../control/api.ts';
import type { SyncOrder } from './sync-order.ts';

/** What every pipeline can do, whether it writes databases or a topic. */
export interface Runner {
  /** Why a pipeline that has never run cannot start; null once it is past that. */
  readonly refusal: Promise<Fault | null>;
  readonly outages: Readonly<Record<'source' | 'target', Outage>>;
  status(): PipelineStatus;
  /** Returns once all that the source has committed by now is delivered or parked. */
  wait(signal: AbortSignal): Promise<void>;
  pause(): Promise<void>;
  resume(): Promise<void>;
  resync(table: string | null): Promise<void>;
  sync(order: SyncOrder, signal: AbortSignal): Promise<SyncResult>;
  setForceSync(on: boolean): Promise<void>;
  /** Drains it. */
  stop(): Promise<void>;
}
