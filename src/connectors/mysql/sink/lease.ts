import { describeAddress, type ServerAddress } from '../../../model/address.ts';
import { Fault } from '../../../model/fault.ts';
import { LEASE_TABLE } from '../../../model/settings.ts';
import type { Bytes } from '../../../model/value.ts';
import type { LastWriter } from '../../../ports/sink.ts';
import { LEASE_S } from '../../../ports/target.ts';
import type { RecordNote } from '../../../ports/target-record.ts';
import { ReadWriteLock } from '../../../runtime/waiting.ts';
import { readServerRun } from '../binlog/log-status.ts';
import { type Connection, Pool } from '../client/connection.ts';
import { fallbackOn, hasErrno, NO_SUCH_TABLE } from '../client/errors.ts';
import { quoteText } from '../client/sql.ts';
import { CREATE_LEASE_TABLE, LEASE_EXPIRY } from './lease-table.ts';
import { noteSql } from './record-rows.ts';

/** A restart closes every connection, so each connection's run id is read only once. */
const runs = new WeakMap<Connection, string>();

async function runOf(connection: Connection): Promise<string> {
  const run = runs.get(connection) ?? (await readServerRun(connection));
  runs.set(connection, run);
  return run;
}

/** Detects a restart or a failover of the target, after which it may have lost committed writes. */
export class RestartDetector {
  #run: string | null = null;

  async note(connection: Connection): Promise<void> {
    this.#run = await runOf(connection);
  }

  /** Runs `work` if the server's run is the noted one, else returns null. A lost connection clears the noted run. */
  async ifSameRun<T>(connection: Connection, work: () => Promise<T>): Promise<T | null> {
    if (this.#run !== (await runOf(connection))) return null;
    try {
      return await work();
    } catch (error) {
      if (!connection.wire.isOpen) this.#run = null;
      throw error;
    }
  }
}

interface LeaseHolder {
  readonly pipeline: string;
  /** The state folder's id. */
  readonly id: string;
  /** Tells a person where to find the agent. */
  readonly label: string;
}

/**
 * One row on the target that says which agent may write, and until when by the target's clock. Each acquisition raises
 * its epoch, which fences off every earlier process, including this agent's own.
 */
export class Lease {
  readonly #pool: Pool;
  readonly #holder: LeaseHolder;
  readonly #row: Bytes;
  readonly #confirmLock = new ReadWriteLock();
  #epoch = -1;
  #receipt = 0;
  #nextRenewal: Promise<void> | null = null;
  readonly #restarts = new RestartDetector();

  constructor(address: ServerAddress, holder: LeaseHolder, signal: AbortSignal) {
    this.#pool = new Pool(address, 1, signal, { multipleStatements: true, purpose: 'brief' });
    this.#holder = holder;
    this.#row = `pipeline = _binary${quoteText(holder.pipeline)}`;
  }

  /** SQL that returns a row only while this agent has the lease, and blocks a takeover until the transaction ends. */
  get fence(): Bytes {
    return `SELECT 1 FROM ${LEASE_TABLE} WHERE ${this.#ours} AND expires_at > UTC_TIMESTAMP(6) LOCK IN SHARE MODE`;
  }

  lastWriter(): Promise<LastWriter> {
    return this.#pool.use(async (connection) => {
      const row = await this.#read(connection);
      if (!row) return 'none';
      if (row.holder === this.#holder.id) return 'this';
      if (row.live) throw this.#heldBy(row.label);
      return 'another';
    });
  }

  acquire(savedReceipt: number): Promise<void> {
    return this.#pool.use(async (connection) => {
      const row = await this.#read(connection);
      if ((row?.receipt ?? 0) < savedReceipt) throw this.#wentBack();
      const { id, label, pipeline } = this.#holder;
      const [holder, shown] = [`_binary${quoteText(id)}`, `LEFT(_binary${quoteText(label)}, 1024)`];
      if (!row) {
        await connection.run(CREATE_LEASE_TABLE);
        await connection.run(
          `INSERT IGNORE INTO ${LEASE_TABLE} VALUES (_binary${quoteText(pipeline)}, ${holder}, ${shown}, 0, 0, ${LEASE_EXPIRY})`,
        );
      }
      const epoch = row?.epoch ?? 0;
      const [taken] = await connection.run(`UPDATE ${LEASE_TABLE}
        SET holder = ${holder}, label = ${shown}, epoch = epoch + 1, expires_at = ${LEASE_EXPIRY}
        WHERE ${this.#row} AND epoch = ${epoch} AND (holder = ${holder} OR expires_at <= UTC_TIMESTAMP(6))`);
      if (taken?.affectedRows !== 1) throw this.#heldBy((await this.#read(connection))?.label ?? 'another agent');
      this.#epoch = epoch + 1;
      this.#receipt = row?.receipt ?? 0;
      await this.#restarts.note(connection);
    });
  }

  confirm(note?: RecordNote): Promise<number | null> {
    return this.#confirmLock.exclusive(() =>
      this.#pool.use((connection) =>
        this.#restarts.ifSameRun(connection, async () => {
          await this.#extend(connection, `receipt = ${this.#receipt + 1},`, note);
          return ++this.#receipt;
        }),
      ),
    );
  }

  /** Throws a fatal fault if another agent has taken the lease. */
  renew(): Promise<void> {
    // Callers share a renewal that has yet to be sent, so each gets an answer from after its call.
    if (this.#nextRenewal) return this.#nextRenewal;
    const close = () => {
      if (this.#nextRenewal === renewal) this.#nextRenewal = null;
    };
    const renewal: Promise<void> = this.#pool
      .use((connection) => {
        close();
        return this.#extend(connection, '');
      })
      .finally(close);
    this.#nextRenewal = renewal;
    return renewal;
  }

  /** For statements that commit by themselves, and so cannot hold the fence. */
  async fenced<T>(work: () => Promise<T>): Promise<T> {
    await this.renew();
    return work();
  }

  async release(): Promise<void> {
    if (this.#epoch < 0) return;
    await this.#pool.use((connection) =>
      connection.run(`UPDATE ${LEASE_TABLE} SET expires_at = UTC_TIMESTAMP(6) WHERE ${this.#ours}`),
    );
  }

  get #ours(): Bytes {
    return `${this.#row} AND holder = _binary${quoteText(this.#holder.id)} AND epoch = ${this.#epoch}`;
  }

  async #extend(connection: Connection, alsoSet: Bytes, note?: RecordNote): Promise<void> {
    const update = `UPDATE ${LEASE_TABLE} SET ${alsoSet} expires_at = ${LEASE_EXPIRY}
      WHERE ${this.#ours} AND receipt >= ${this.#receipt}`;
    // One request and one commit, with the note or without it.
    const statements = note
      ? ['START TRANSACTION', update, 'SET @ours = ROW_COUNT()', noteSql(note, '@ours = 1'), 'COMMIT']
      : [update];
    const results = await connection.run(statements.join(';')).catch(async (error: unknown) => {
      if (note && connection.wire.isOpen) await connection.run('ROLLBACK').catch(() => connection.close());
      return hasErrno(error, NO_SUCH_TABLE) ? [] : Promise.reject(error);
    });
    if (results[statements.indexOf(update)]?.affectedRows === 1) return;
    const row = await this.#read(connection);
    if (!row || row.epoch < this.#epoch || row.receipt < this.#receipt) throw this.#wentBack();
    throw new Fault({
      kind: 'fatal',
      code: 'lease_lost',
      message: `Another agent has taken over writing ${describeAddress(this.#pool.address)}: ${row.label}.`,
      next: `Keep one of the two. To go on with this one, stop the other and run \`tandem resume ${this.#holder.pipeline}\`.`,
    });
  }

  async #read(connection: Connection) {
    const sql = `SELECT holder, label, epoch, receipt, expires_at > UTC_TIMESTAMP(6) FROM ${LEASE_TABLE} WHERE ${this.#row}`;
    const [row] = await connection.textRows(sql).catch(fallbackOn([NO_SUCH_TABLE], []));
    if (!row) return null;
    return {
      holder: row[0],
      label: row[1] ?? '',
      epoch: Number(row[2]),
      receipt: Number(row[3]),
      live: row[4] === '1',
    };
  }

  #heldBy(label: string): Fault {
    return new Fault({
      kind: 'transient',
      code: 'lease_held',
      message: `The lease for writing ${describeAddress(this.#pool.address)} is held by another agent: ${label}.`,
      next: `Stop that agent, or this one. A dead agent's lease ends within ${LEASE_S} s.`,
    });
  }

  #wentBack(): Fault {
    return new Fault({
      kind: 'gap',
      code: 'target_went_back',
      message: `${describeAddress(this.#pool.address)} lacks writes that Tandem made: it is another database, or was restored, or ${LEASE_TABLE} was dropped.`,
      next: `Point the target at the right server and run \`tandem reload\`.`,
      recovery: 'or_resync',
    });
  }
}
