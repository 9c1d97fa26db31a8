import { join } from 'node:path';
import type { Runtime } from '../../../src/change/runtime.ts';
import { MysqlChangeLog } from '../../../src/mysql/binlog/mysql-change-log.ts';
import type { Script } from '../../../src/mysql/ddl/script.ts';
import { Pool } from '../../../src/mysql/pool.ts';
import { databaseCollation } from '../../../src/mysql/schema/collations.ts';
import { MysqlCatalog } from '../../../src/mysql/schema/mysql-catalog.ts';
import { readViews } from '../../../src/mysql/schema/views.ts';
import { MysqlSnapshotSource } from '../../../src/mysql/snapshot/mysql-snapshot-source.ts';
import type { NoteOf } from '../../../src/shipping/segment/records.ts';
import { SITE_DATABASE } from '../../../src/shipping/views.ts';
import type { FeedConfig } from '../../config/shipping-schema.ts';

const CONNECTIONS = 3;

/** A feed's database, for one run. It connects on demand, and closes when the signal aborts. */
export class FeedSource {
  readonly config: FeedConfig;
  readonly pool: Pool;
  readonly catalog: MysqlCatalog;
  readonly snapshots: MysqlSnapshotSource;
  readonly log: MysqlChangeLog;
  /** Set while the reader must be able to stop after any transaction. */
  isStepping = false;
  readonly #runtime: Runtime;

  constructor(config: FeedConfig, serverId: number, stateFolder: string, runtime: Runtime, signal: AbortSignal) {
    this.config = config;
    this.#runtime = runtime;
    this.pool = new Pool(config.source, CONNECTIONS, signal);
    this.catalog = new MysqlCatalog(this.pool);
    this.snapshots = new MysqlSnapshotSource(this.pool, this.catalog);
    this.log = new MysqlChangeLog(this.pool, {
      serverId,
      spoolDir: join(stateFolder, 'spool'),
      log: runtime.log,
      acceptsFilter: config.acceptsFilter,
      isStepping: () => this.isStepping,
    });
  }

  /** Views are as they are now, with no DEFINER and no name of the source's database. */
  describeViews(wants: (view: string) => boolean): Promise<NoteOf<'views'>> {
    return this.pool.use(async (connection) => {
      const views = [...(await readViews(connection, SITE_DATABASE, wants))].flatMap(([name, view]) => {
        if (typeof view !== 'string') return [{ ...view, name, names: [...view.names] }];
        this.#runtime.log.warn({ code: 'view_not_mirrored' }, `View ${name} could not be read on the source: ${view}.`);
        return [];
      });
      return { is: 'views', views };
    });
  }

  /** Gives a site's database the default collation on which later statements rely. */
  async describeDefaults(): Promise<NoteOf<'statement'>> {
    const script: Script = {
      action: 'mirror_defaults',
      collation: (await this.pool.use(databaseCollation)) ?? undefined,
    };
    const change = { summary: 'ALTER DATABASE', effects: [], changesViews: false, script: JSON.stringify(script) };
    return { is: 'statement', change: { ...change, database: 'altered' } };
  }
}
