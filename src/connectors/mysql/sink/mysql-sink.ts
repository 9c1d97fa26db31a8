import { findColumn } from '../../../model/table.ts';
import type { LastWriter, Sink, SinkWriter } from '../../../ports/sink.ts';
import type { RecordNote, TargetRecord } from '../../../ports/target-record.ts';
import { Connection } from '../client/connection.ts';
import { quoteName } from '../client/sql.ts';
import type { Lease } from './lease.ts';
import { MysqlWriter, type WriterContext } from './mysql-writer.ts';

type SinkContext = WriterContext & { readonly lease: Lease; readonly record: TargetRecord };

/** Each transaction costs the server about as much as 100 KB of rows. */
const INSERT_BYTES = 1400 * 1024;

/** The target as the engine writes to it: the lease, and one writer for each lane. */
export class MysqlSink implements Sink {
  readonly record: TargetRecord;
  readonly insertBytes = INSERT_BYTES;
  readonly #context: SinkContext;

  constructor(context: SinkContext) {
    this.#context = context;
    this.record = context.record;
  }

  lastWriter(): Promise<LastWriter> {
    return this.#context.lease.lastWriter();
  }

  acquire(receipt: number): Promise<void> {
    return this.#context.lease.acquire(receipt);
  }

  confirm(note?: RecordNote): Promise<number | null> {
    return this.#context.lease.confirm(note);
  }

  release(): Promise<void> {
    return this.#context.lease.release();
  }

  writer(): SinkWriter {
    return new MysqlWriter(this.#context);
  }

  async highestStamp(tables: readonly string[]): Promise<number> {
    const { address, catalog, stamp, signal } = this.#context;
    if (stamp.commitTime === null) return 0;
    using connection = await Connection.open(address, signal);
    let highest = 0;
    for (const table of tables) {
      const schema = catalog.tables.get(table);
      if (!schema || !findColumn(schema, stamp.commitTime)) continue;
      // A full scan unless the column has an index, so it may take any time.
      const rows = await connection.rows(`SELECT MAX(${quoteName(stamp.commitTime)}) FROM ${quoteName(table)}`, 0);
      highest = Math.max(highest, Number(rows[0]?.[0] ?? 0));
    }
    return highest;
  }
}
