import { type Finding, finding } from '../../src/change/finding.ts';
import type { Shard } from '../../src/change/settings.ts';
import type { MysqlAddress } from '../../src/mysql/address.ts';
import { Pool } from '../../src/mysql/pool.ts';
import { mysqlRecord, TwinShards } from '../../src/mysql/sink/mysql-record.ts';
import { shardFault } from '../../src/replicate/ownership/claims.ts';
import { conflictFindings, wantedTables } from '../../src/replicate/ownership/first-claim.ts';
import { readRecords } from '../../src/replicate/ownership/ownership.ts';
import { problemOf } from '../../src/replicate/status.ts';
import type { Glimpse } from '../../src/state/state.ts';
import type { CopyConfig } from '../config/config.ts';

export interface Past extends Glimpse {
  /** The names of all pipelines in the config. */
  readonly pipelines: readonly string[];
}

export const NO_PAST: Past = { id: '', hasRun: false, tables: new Map(), pipelines: [] };

/** Gives a function that finds what would refuse one shard, or hold its tables, because of another writer. */
export function ownershipInspector(config: CopyConfig, past: Past, signal: AbortSignal) {
  const { settings, changes } = config;
  const twins = new TwinShards(config.targets);
  const sources = config.sources.map((address) => new Pool(address, 1, signal));
  return async (address: MysqlAddress, shard: Shard, tables: readonly string[]): Promise<Finding[]> => {
    const group = changes?.kind === 'kafka' ? (changes.cluster.topics[0] ?? '') : null;
    const claimant = { id: past.id, label: '', group, runs: (name: string) => past.pipelines.includes(name) };
    const record = mysqlRecord({ claimant, target: new Pool(address, 1, signal), sources, shard: shard.index, twins });
    const writer = { pipeline: settings.name, shard: shard.index, claimant };
    const records = await readRecords(record);
    const misplaced = shardFault(writer, records.target, await record.twinShard());
    if (misplaced) return [finding('error', problemOf(misplaced))];
    return conflictFindings(writer, records, wantedTables(settings, tables, past.tables));
  };
}
