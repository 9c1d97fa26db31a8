import { Fault } from '../../change/fault.ts';
import type { Claimant, TargetRecord } from '../../change/target-record.ts';
import type { MysqlAddress } from '../address.ts';
import { Connection } from '../connection.ts';
import type { Pool } from '../pool.ts';
import { onSameServer } from '../same-server.ts';
import { editRecord, identify, isEditedBy, readRecord } from './record-rows.ts';

/** A shard that is down must not keep the others from starting. */
const IDENTIFY_MS = 2000;

/** Finds shards that are one database. It is shared by a pipeline's shards, so that each is asked once. */
export class TwinShards {
  readonly #addresses: readonly MysqlAddress[];
  readonly #identities = new Map<MysqlAddress, Promise<string | null>>();

  constructor(addresses: readonly MysqlAddress[]) {
    this.#addresses = addresses;
  }

  /** The first shard before `index` that is the database of `pool`, or null. */
  async before(index: number, pool: Pool): Promise<number | null> {
    const name = pool.address.database.toLowerCase();
    const namesakes = this.#addresses.slice(0, index).filter(({ database }) => database.toLowerCase() === name);
    if (namesakes.length === 0) return null;
    const { database } = await pool.use(identify);
    const identities = await Promise.all(namesakes.map((address) => this.#identityOf(address)));
    for (const address of namesakes.filter((_, at) => identities[at] === database)) {
      using other = await Connection.open(address, pool.signal);
      if (await pool.use((own) => onSameServer(own, other))) return this.#addresses.indexOf(address);
    }
    return null;
  }

  #identityOf(address: MysqlAddress): Promise<string | null> {
    const ask = async () => {
      using connection = await Connection.open(address, AbortSignal.timeout(IDENTIFY_MS));
      return (await identify(connection)).database;
    };
    const unknown = (error: unknown) => {
      this.#identities.delete(address);
      return error instanceof Fault || error instanceof DOMException ? null : Promise.reject(error);
    };
    const identity = this.#identities.get(address) ?? ask().catch(unknown);
    this.#identities.set(address, identity);
    return identity;
  }
}

interface RecordContext {
  readonly claimant: Claimant;
  readonly target: Pool;
  readonly sources: readonly Pool[];
  readonly shard: number;
  readonly twins: TwinShards;
}

export const mysqlRecord = ({ claimant, target, sources, shard, twins }: RecordContext): TargetRecord => ({
  claimant,
  read: () => target.use(readRecord),
  readSources: () => Promise.all(sources.map((source) => source.use(readRecord))),
  isEditedBy,
  edit: (edits) => target.use((connection) => editRecord(connection, edits)),
  twinShard: () => twins.before(shard, target),
});
