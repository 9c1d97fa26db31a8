import type { Bounds } from '../../src/kafka/consume/brokers.ts';
import type { Commit } from '../../src/kafka/consume/commits.ts';
import { topicGap } from '../../src/kafka/consume/faults.ts';
import type { Part } from '../../src/kafka/consume/position.ts';
import type { PartitionRow } from '../../src/mysql/group/partition-rows.ts';
import { targetWentBack } from './faults.ts';

/** Since the last resync, which copied everything that came before these offsets. */
export interface Era {
  readonly number: number;
  readonly offsets: readonly (readonly [Part, number])[];
}

export interface GroupFacts {
  readonly group: string;
  readonly era: Era;
  readonly bounds: Bounds;
}

const counts = (commit: Commit | undefined, { number }: Era): commit is Commit =>
  commit !== undefined && (commit.remark?.era ?? number) >= number;

/** How far Kafka says that the group has come. A new group starts at the earliest offset. */
export function committedOffset(part: Part, commit: Commit | undefined, { era, bounds }: GroupFacts): number {
  if (counts(commit, era)) return commit.offset;
  return era.offsets.find(([name]) => name === part)?.[1] ?? bounds.starts.get(part) ?? 0;
}

/** Whether the target must have a row for the partition. */
export const wasWritten = (commit: Commit | undefined, era: Era): boolean =>
  counts(commit, era) && commit.remark?.written === true;

/** Where an agent that writes starts. The target's offset goes back when the target does, and is never behind Tandem's commit. */
export function startOffset(part: Part, commit: Commit | undefined, row: PartitionRow | undefined, facts: GroupFacts) {
  const { group, era, bounds } = facts;
  const committed = committedOffset(part, commit, facts);
  const own = row?.group === group && row.cluster === bounds.clusterId ? row : undefined;
  if (wasWritten(commit, era)) {
    if (!row) throw targetWentBack(group, part);
    return own?.offset ?? committed;
  }
  // Kafka forgets the offsets of a group that has been empty for a week, and of a topic that was deleted.
  const isForgotten = own && !commit && era.number === 0;
  if (isForgotten && (own.offset < committed || own.offset > (bounds.ends.get(part) ?? 0)))
    throw topicGap(part, own.offset);
  return committed;
}
