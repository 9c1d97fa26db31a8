import type { Catalog, SchemaEditor } from '../../src/change/catalog.ts';
import type { Finding } from '../../src/change/finding.ts';
import type { Naming } from '../../src/change/naming.ts';
import type { OldToolStamps } from '../../src/change/old-tool.ts';
import type { RowStore } from '../../src/change/row-store.ts';
import type { Runtime } from '../../src/change/runtime.ts';
import type { Shard } from '../../src/change/settings.ts';
import type { Sink } from '../../src/change/sink.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import type { Writing } from '../../src/mysql/group/group-writer.ts';
import type { Outage } from '../../src/mysql/outage.ts';
import type { Pool } from '../../src/mysql/pool.ts';
import type { GroupPorts } from '../../src/replicate/group-ports.ts';
import type { CheckPorts, SourcePorts, UnaidedPorts } from '../../src/replicate/ports.ts';
import type { PipelineStore } from '../../src/state/pipeline-store.ts';
import type { State } from '../../src/state/state.ts';
import type { Breaker } from '../../src/verify/breaker.ts';
import type { PipelineDetails } from '../control/api.ts';

export interface OriginContext {
  readonly runtime: Runtime;
  /** The drills of the source. */
  readonly outage: Outage | undefined;
  /** As long as the pipeline is in the agent's config. Null for a command that only looks. */
  readonly life: AbortSignal | null;
}

/** One run of one shard. What is opened for it closes when the signal aborts. */
export interface Run {
  readonly shard: Shard;
  readonly state: State;
  readonly store: PipelineStore;
  readonly signal: AbortSignal;
  /** Null when the changes go to a topic. */
  readonly targetPool: Pool | null;
  /** Left out when the changes go to a topic. */
  readonly target?: TargetSide;
}

/** The database that a run writes. `catalog` and `rows` take the source's names. */
export interface TargetSide {
  readonly pool: Pool;
  readonly checkPool: Pool;
  readonly catalog: Catalog;
  readonly rows: RowStore;
  readonly naming: Naming;
  /** Runs work only while this agent may write there. */
  readonly fenced: <T>(work: () => Promise<T>) => Promise<T>;
}

/** Agents that share a log have no one lease, and fence their writes themselves. */
export interface Group extends GroupPorts, Pick<TargetSide, 'fenced'> {
  /** The first that it reads. */
  readonly topic: string;
  sinkFor(writing: Writing): Sink;
}

export interface OriginPorts {
  readonly source: SourcePorts;
  readonly check: Pick<CheckPorts, 'delayedLog' | 'spareLog' | 'source' | 'sourceDigests'>;
  /** Only for MySQL sources, which may be the targets of other pipelines. */
  readonly sourcePools?: readonly Pool[];
  editorFor(target: TargetSide): SchemaEditor;
  oldToolOf?(target: TargetSide): OldToolStamps | undefined;
  readonly unaided?: UnaidedPorts;
  readonly group?: Group | undefined;
}

/** Where a pipeline's rows and changes come from. It outlives a run, and connects only on demand. */
export interface Origin {
  /** For people to read. It holds no password. */
  readonly label: string;
  /** Only where there is no source to ask: how an operator starts over, as a sentence. */
  readonly withoutSource?: { readonly startOver: string };
  /** One for each source database. */
  readonly breakers: readonly Breaker[];
  /** Has each breaker probe its database until the signal aborts. */
  watch(signal: AbortSignal): void;
  /** What stands in the way on either side, short of the tables' keys and columns. A topic is no target here. */
  inspect(targets: readonly MysqlAddress[], writes: boolean, signal: AbortSignal): Promise<Finding[]>;
  /** Each source database, for a look at its tables. */
  look(signal: AbortSignal): readonly { readonly catalog: Catalog; readonly rows: RowStore }[];
  /** Creates the target's database if it is missing. */
  ensureTarget(target: MysqlAddress, signal: AbortSignal): Promise<void>;
  connect(run: Run): OriginPorts;
  details?(): PipelineDetails;
  /** Where other agents share the pipeline: returns once they too have this one's stages and toggles. */
  agree?(): Promise<void>;
  /** Whether such an agent has run it, so that a filled target is no stranger's. */
  hasRunElsewhere?(target: MysqlAddress, shard: Shard, signal: AbortSignal): Promise<boolean>;
}
