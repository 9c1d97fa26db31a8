import { hostname } from 'node:os';
import { join } from 'node:path';
import type { Logger } from '../../src/change/runtime.ts';
import { MysqlChangeLog } from '../../src/mysql/binlog/mysql-change-log.ts';
import { MysqlRowStore } from '../../src/mysql/mysql-row-store.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { MysqlCatalog } from '../../src/mysql/schema/mysql-catalog.ts';
import { MysqlSchemaEditor } from '../../src/mysql/schema/mysql-schema-editor.ts';
import { Lease } from '../../src/mysql/sink/lease.ts';
import { MysqlSink } from '../../src/mysql/sink/mysql-sink.ts';
import { MysqlSnapshotSource } from '../../src/mysql/snapshot/mysql-snapshot-source.ts';
import type { Ports } from '../../src/replicate/ports.ts';
import type { State } from '../../src/state/state.ts';
import type { PipelineConfig } from '../config/config.ts';

/** Beside one for each lane: the survey, the backfill and the cascades. */
const SPARE_CONNECTIONS = 3;

/** The adapters for one run of a pipeline. They connect on demand, and close when the signal aborts. */
export function connect(
  config: PipelineConfig,
  state: State,
  serverId: number,
  log: Logger,
  signal: AbortSignal,
): Ports {
  const { name, lanes, stamp } = config.settings;
  const source = new Pool(config.source, lanes + SPARE_CONNECTIONS, signal);
  const target = new Pool(config.target, lanes + SPARE_CONNECTIONS, signal);
  const sourceCatalog = new MysqlCatalog(source);
  const targetCatalog = new MysqlCatalog(target);
  const label = `process ${process.pid} on ${hostname()}, with state in ${state.folder}`;
  const lease = new Lease(config.target, { pipeline: name, id: state.id, label }, signal);
  return {
    source: {
      name: config.source.database,
      log: new MysqlChangeLog(source, { serverId, spoolDir: join(state.folder, 'spool'), log }),
      rows: new MysqlRowStore(source, sourceCatalog, 'source'),
      catalog: sourceCatalog,
      snapshots: new MysqlSnapshotSource(source, sourceCatalog),
    },
    target: {
      sink: new MysqlSink({ address: config.target, catalog: targetCatalog, stamp, lease, signal }),
      rows: new MysqlRowStore(target, targetCatalog, 'target'),
      catalog: targetCatalog,
      editor: new MysqlSchemaEditor({ source, target, stamp, fenced: (work) => lease.fenced(work) }),
    },
  };
}
