import { Fault } from '../../src/change/fault.ts';
import type { Finding } from '../../src/change/finding.ts';
import { noSource } from '../../src/change/no-source.ts';
import type { Runtime } from '../../src/change/runtime.ts';
import { problemOf } from '../../src/replicate/status.ts';
import { formatBookmark, startOfRound } from '../../src/shipping/position.ts';
import type { SourceConfig } from '../config/config.ts';
import type { ShippedChanges } from '../config/shipped-changes-schema.ts';
import type { Origin, OriginContext } from '../pipeline/origin.ts';
import { unaidedOrigin } from '../pipeline/origins/unaided.ts';
import { FeedTables } from './site/feed-tables.ts';
import { ShippedLog } from './site/shipped-log.ts';
import { clientFor, type Site } from './site/site.ts';

export interface ShippedOrigin extends Origin {
  /** Set by the pipeline's supervisor, before any run has connected. */
  site: Site | null;
  /** Of the latest run. */
  log: ShippedLog | null;
}

/** The segments' own chain says which server they are from, so the URL may change. */
export const feedName = ({ feed }: ShippedChanges): string => `feed ${feed}`;

export function shippedOrigin(
  config: SourceConfig,
  given: ShippedChanges,
  { runtime, life }: OriginContext,
): ShippedOrigin {
  const { settings } = config;
  let feedTables: FeedTables | null = null;
  const unaided = unaidedOrigin(config, {
    label: given.url,
    name: feedName(given),
    isTotallyOrdered: true,
    startOver: 'Run `tandem resync PIPELINE`. It copies every table again, and removes the rows that the source lacks.',
    start: async () => formatBookmark(startOfRound(0, 0)),
    openLog(run, target, tables) {
      if (!origin.site || !feedTables) throw noSource('This command');
      origin.log = new ShippedLog(origin.site, { settings, run, target, tables, feedTables, runtime });
      return origin.log;
    },
    // A site must start, and import what it has, while the feed is out of reach.
    inspect: async (_targets, signal) => (life ? [] : inspectFeedAccess(given, settings.name, runtime, signal)),
  });
  const inspect: Origin['inspect'] = (targets, writes, signal) =>
    given.mode === 'download'
      ? inspectFeedAccess(given, settings.name, runtime, signal)
      : unaided.inspect(targets, writes, signal);
  const connect: Origin['connect'] = (run) => {
    if (!run.target || !origin.site) return unaided.connect(run);
    feedTables = new FeedTables(settings, run.target, run.store);
    return unaided.connect({ ...run, target: { ...run.target, catalog: feedTables.catalog } });
  };
  const origin: ShippedOrigin = { ...unaided, inspect, connect, site: null, log: null };
  return origin;
}

/** Asks the feed one question that orders nothing. */
async function inspectFeedAccess(
  given: ShippedChanges,
  pipeline: string,
  runtime: Runtime,
  signal: AbortSignal,
): Promise<Finding[]> {
  if (given.mode === 'import') return [];
  try {
    using client = clientFor(given, pipeline, runtime);
    using _reply = await client.ask('head', {}, signal);
    return [];
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    return [{ level: 'error', ...problemOf(error), sql: null }];
  }
}
