import { Gate } from '../change/gate.ts';
import type { Key } from '../change/key.ts';
import { Retries } from '../change/retries.ts';
import type { Runtime } from '../change/runtime.ts';
import { type PipelineSettings, writesTarget } from '../change/settings.ts';
import type { KeyedShape } from '../change/table.ts';
import { Parking } from '../recover/parking.ts';
import { CascadeWorker } from '../refresh/cascade-worker.ts';
import { Cascades } from '../refresh/cascades.ts';
import { ForeignKeys } from '../refresh/foreign-keys.ts';
import { Marks } from '../refresh/marks.ts';
import { refreshInLanes } from '../refresh/refresh-keys.ts';
import { Refresher } from '../refresh/refresher.ts';
import { Visibility } from '../refresh/visibility.ts';
import { Snapshotter } from '../snapshot/snapshotter.ts';
import type { DlqStore } from '../state/dlq-store.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import { Checkpoints } from './checkpoints.ts';
import { Lanes } from './lanes.ts';
import type { Ports } from './ports.ts';
import { Progress } from './progress.ts';
import { SchemaChanges } from './schema-changes.ts';
import { Stream } from './stream.ts';
import { Survey } from './survey.ts';
import { Tables } from './tables.ts';

export interface PipelineInputs {
  readonly settings: PipelineSettings;
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly dlq: DlqStore;
  readonly runtime: Runtime;
}

export type Parts = ReturnType<typeof assemble>;

/** Builds the parts of one run of a pipeline. Each part declares the few that it uses. */
export function assemble(inputs: PipelineInputs) {
  const { settings, ports, store, dlq, runtime } = inputs;
  const changeLog = ports.source.log;
  const progress = new Progress(changeLog, runtime);
  const lanes = new Lanes(settings.lanes, ports.target.sink, runtime);
  const base = {
    ...inputs,
    changeLog,
    progress,
    lanes,
    log: runtime.log,
    gate: new Gate(),
    foreignKeys: new ForeignKeys(),
    marks: new Marks(store),
    tables: new Tables(store, ports.source.catalog),
    parking: new Parking(dlq, settings.name, runtime.log),
    visibility: new Visibility(changeLog, runtime, () => progress.newest),
  };
  const survey = new Survey(base);
  const retries = new Retries(runtime, () => survey.run());
  const cascades = new Cascades({ ...base, target: ports.target.rows });
  const versionOf = (shape: KeyedShape, key: Key) =>
    Math.max(lanes.versionOf(shape, key), progress.applied?.version ?? store.record.version);
  const refresher = new Refresher({ ...base, cascades, versionOf, source: ports.source.rows });
  const checkpoints = new Checkpoints({ ...base, retries, sink: writesTarget(settings) ? ports.target.sink : null });
  const core = {
    ...base,
    survey,
    retries,
    cascades,
    refresher,
    checkpoints,
    refreshKeys: refreshInLanes(lanes, refresher),
  };
  const schemaChanges = new SchemaChanges(core);
  return {
    ...core,
    schemaChanges,
    snapshotter: new Snapshotter({ ...core, schemaChanges }),
    cascadeWorker: new CascadeWorker(core),
    stream: new Stream({ ...core, schemaChanges }),
  };
}
