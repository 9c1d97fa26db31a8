import type { Catalog, SchemaEditor } from '../change/catalog.ts';
import type { ChangeLog } from '../change/change-log.ts';
import type { RowStore } from '../change/row-store.ts';
import type { Sink } from '../change/sink.ts';
import type { SnapshotSource } from '../change/snapshot-source.ts';

export interface SourcePorts {
  /** The database's name. A checkpoint is good for no other. */
  readonly name: string;
  readonly log: ChangeLog;
  readonly rows: RowStore;
  readonly catalog: Catalog;
  readonly snapshots: SnapshotSource;
}

export interface TargetPorts {
  readonly sink: Sink;
  readonly rows: RowStore;
  readonly catalog: Catalog;
  readonly editor: SchemaEditor;
}

export interface Ports {
  readonly source: SourcePorts;
  readonly target: TargetPorts;
}
