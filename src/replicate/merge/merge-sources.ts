import type { Catalog } from '../../change/catalog.ts';
import type { ChangeLog } from '../../change/change-log.ts';
import type { RowStore } from '../../change/row-store.ts';
import type { Runtime } from '../../change/runtime.ts';
import type { SnapshotSource } from '../../change/snapshot-source.ts';

// Each gives a lone member back as it is.

export const mergeLogs = (logs: readonly ChangeLog[], _runtime: Runtime): ChangeLog => logs[0] as ChangeLog;

export const mergeCatalogs = (catalogs: readonly Catalog[]): Catalog => catalogs[0] as Catalog;

export const mergeRows = (
  members: readonly { rows: Pick<RowStore, 'read'>; catalog: Catalog }[],
): Pick<RowStore, 'read'> => members[0]?.rows as RowStore;

export const mergeSnapshots = (
  members: readonly { snapshots: SnapshotSource; catalog: Catalog }[],
  _merged: Catalog,
): SnapshotSource => members[0]?.snapshots as SnapshotSource;
