import { listNames } from '../../../src/change/list-names.ts';
import { shellWord } from '../../../src/change/shell-word.ts';
import { describeAddress } from '../../../src/mysql/address.ts';
import { problemOf } from '../../../src/replicate/status.ts';
import type { FeedStatus, SiteStatus } from '../../control/api/shipping.ts';
import type { Problem } from '../../control/api.ts';
import { formatDuration } from '../../text/quantities.ts';
import type { Feed } from './feed.ts';

function keyIdsOf(feed: Feed): { ids: string[]; problem: Problem | null } {
  try {
    return { ids: feed.keys().map(({ id }) => id), problem: null };
  } catch (error) {
    return { ids: [], problem: problemOf(feed.explain(error)) };
  }
}

export function feedStatus(feed: Feed): FeedStatus {
  const { config, store, trouble, orders, totals, lagMs } = feed;
  const { tip, logBytes, snapshots, hashed, owed } = store.record;
  const keys = keyIdsOf(feed);
  const fault = trouble ?? orders.errands.find((errand) => errand.trouble)?.trouble;
  const sieve = feed.cutter?.parts.sieve;
  const held = sieve?.problem ?? null;
  const snapshot = snapshots.at(-1);
  const mayPass = trouble?.kind === 'transient' || trouble?.kind === 'schema';
  return {
    name: config.name,
    source: describeAddress(config.source),
    state: trouble ? (mayPass ? 'retrying' : 'stopped') : lagMs === null ? 'starting' : 'streaming',
    problem: keys.problem ?? (fault ? problemOf(feed.explain(fault)) : held),
    lag_ms: lagMs,
    position: feed.position,
    changes_total: totals.changes,
    log: { first: feed.shelf.first?.sequence ?? null, last: tip?.sequence ?? 0, bytes: logBytes },
    retention_ms: config.retentionMs,
    snapshot: snapshot ? { made_ms: Math.round(snapshot.madeMs), bytes: snapshot.bytes } : null,
    work: orders.errands.flatMap(({ doing }) => doing ?? []),
    owed: sieve?.due ?? owed,
    hashed_ms: hashed && Math.round(hashed.atMs),
    key_ids: keys.ids,
    sent_bytes_total: totals.sentBytes,
    refused_total: totals.refused,
    sites: feed.sites.statuses(),
  };
}

/** Why a feed, or one of its sites, needs a person. */
export function feedProblems({ name, problem, sites, log, retention_ms, key_ids }: FeedStatus): Problem[] {
  const about = (picks: (site: SiteStatus) => boolean, code: string, what: string, next: string): Problem[] => {
    const names = sites.filter(picks).map((site) => site.name);
    return names.length === 0 ? [] : [{ code, message: `${what}: ${listNames(names)}.`, next }];
  };
  const isPassed = ({ state, downloaded }: SiteStatus) =>
    state === 'gone' || (downloaded !== null && downloaded + 1 < (log.first ?? log.last + 1));
  const forget = `\`tandem feed forget ${shellWord(name)} SITE\` drops one that is shut down.`;
  return [
    ...(problem ? [problem] : []),
    ...about(
      isPassed,
      'site_gone',
      'The next segment is gone for these sites',
      `Run \`tandem resync\` at each. ${forget}`,
    ),
    ...about(
      (site) => !isPassed(site) && (site.behind_ms ?? 0) > retention_ms / 2,
      'site_behind',
      `These sites have used over half of the retention of ${formatDuration(retention_ms)}`,
      `Bring them back in time, or raise retention. ${forget}`,
    ),
    ...about(
      ({ key_id }) => key_ids.length > 0 && !key_ids.includes(key_id),
      'site_locked_out',
      'These sites last used a key that the feed no longer has',
      `Give each a copy of the key file. ${forget}`,
    ),
    ...about(
      ({ hashes }) => hashes === 'mismatch',
      'site_mismatch',
      "These sites' tables differ from the source's",
      '`tandem status` at the site names the tables, and `tandem resync` there mends them.',
    ),
  ];
}
