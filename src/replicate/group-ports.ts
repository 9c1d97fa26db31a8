import type { Gate } from '../change/gate.ts';
import type { Retries } from '../change/retries.ts';
import type { SinkWriter } from '../change/sink.ts';
import type { Parking } from '../recover/parking.ts';
import type { Cascades } from '../refresh/cascades.ts';
import type { ForeignKeys } from '../refresh/foreign-keys.ts';
import type { Marks } from '../refresh/marks.ts';
import type { Refresher } from '../refresh/refresher.ts';
import type { Owing } from '../unaided/owing.ts';
import type { Watches } from '../verify/watches.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { Lanes } from './lanes.ts';
import type { Progress } from './progress.ts';
import type { QueuedWrite } from './queued-write.ts';
import type { Problem } from './status.ts';
import type { Survey } from './survey.ts';
import type { Tables } from './tables.ts';

export type Refreshing = Pick<Refresher, 'refresh'>;

export type Apply = (writer: SinkWriter, batch: readonly QueuedWrite[], signal: AbortSignal) => Promise<void>;

export interface TeamParts {
  readonly tables: Tables;
  readonly survey: Survey;
  readonly lanes: Lanes;
  readonly progress: Progress;
  readonly checkpoints: Checkpoints;
  readonly parking: Parking;
  readonly owing: Owing | null;
  readonly cascades: Cascades;
  readonly foreignKeys: ForeignKeys;
  readonly watches: Watches;
  readonly gate: Gate;
  readonly retries: Retries;
  /** As a lone agent has it. */
  readonly loneRefresher: Refreshing;
  /** Makes another that reads the source, with these marks. */
  readonly refresherWith: (marks: Pick<Marks, 'around'>) => Refreshing;
}

/** What one run does for the group, and what it does differently since others write the same tables. */
export interface Team {
  readonly refresher: Refreshing;
  guard(apply: Apply): Apply;
  /** Runs as long as the lanes do. It calls `steer` when another agent's operator has paused or resumed. */
  run(steer: () => void, signal: AbortSignal): Promise<void>;
  /** Waits until the whole group has applied what the log holds now. */
  caughtUp(signal: AbortSignal): Promise<void>;
  /** Waits for what other agents have yet to copy or refresh. */
  settled(signal: AbortSignal): Promise<void>;
  /** Hands the saved checkpoint to the group. */
  commit(signal: AbortSignal): Promise<void>;
  leave(): Promise<void>;
  notices(): readonly Problem[];
}

/**
 * For a log whose partitions several agents share. Its positions cover every partition, so `progress` is the whole
 * group's, while its batches hold only this agent's changes.
 */
export interface GroupPorts {
  /** Brings the store up to what the group knows, before the pipeline is admitted. It always leaves a checkpoint. */
  prepare(): Promise<void>;
  join(parts: TeamParts): Team;
}
