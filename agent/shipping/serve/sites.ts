import { isDeepStrictEqual } from 'node:util';
import { Fault } from '../../../src/change/fault.ts';
import type { Runtime } from '../../../src/change/runtime.ts';
import type { FeedStore, SiteRecord } from '../../../src/state/shipping-store.ts';
import type { SiteStatus } from '../../control/api/shipping.ts';

/** Further sites are served, and not shown. */
const MOST_SITES = 10_000;
const MOST_NAMESAKES = 1000;
const FORGET_AFTER_MS = 90 * 86_400_000;
/** A site that only polls is saved no more often than this. */
const SAVE_IDLE_MS = 60_000;

/** Where each site of a feed was when it last asked. */
export class Sites {
  readonly #store: FeedStore;
  readonly #runtime: Runtime;
  readonly #sites: Map<string, SiteRecord>;
  readonly #unsaved = new Set<string>();

  constructor(store: FeedStore, runtime: Runtime) {
    this.#store = store;
    this.#runtime = runtime;
    this.#sites = store.sites();
  }

  /**
   * A new agent takes the name over, since a site that has lost its state is still that site. If the one before it asks
   * again, they are two, and that one is shown as NAME#AGENT from then on.
   */
  note(name: string, agent: string | undefined, site: Omit<SiteRecord, 'seenMs' | 'agents'>): void {
    const agents = this.#sites.get(name)?.agents ?? [];
    const ownName = `${name}#${agent}`;
    if (agent === undefined || agent === agents.at(-1)) this.#put(name, { ...site, agents });
    else if (agents.includes(agent) || this.#sites.has(ownName)) this.#put(ownName, { ...site, agents: [] });
    else this.#put(name, { ...site, agents: [...agents, agent].slice(-MOST_NAMESAKES) });
  }

  #put(name: string, site: Omit<SiteRecord, 'seenMs'>): void {
    const known = this.#sites.get(name);
    if (!known && this.#sites.size >= MOST_SITES) return;
    const seenMs = this.#runtime.nowMs();
    const gist = (one: SiteRecord) => ({ ...one, seenMs: Math.floor(one.seenMs / SAVE_IDLE_MS) });
    const record = { seenMs, ...site };
    if (!known || !isDeepStrictEqual(gist(known), gist(record))) this.#unsaved.add(name);
    this.#sites.set(name, record);
  }

  forget(name: string): void {
    if (!this.#sites.delete(name)) {
      const message = `Feed ${this.#store.name} knows no site ${name}.`;
      throw new Fault({ kind: 'fatal', code: 'unknown_site', message, next: 'See its sites with `tandem status`.' });
    }
    this.#unsaved.add(name);
    this.save();
  }

  save(): void {
    for (const [name, { seenMs }] of this.#sites) {
      if (this.#runtime.nowMs() - seenMs > FORGET_AFTER_MS && this.#sites.delete(name)) this.#unsaved.add(name);
    }
    if (this.#unsaved.size > 0) this.#store.saveSites([...this.#unsaved].map((name) => [name, this.#sites.get(name)]));
    this.#unsaved.clear();
  }

  statuses(): SiteStatus[] {
    const nowMs = this.#runtime.nowMs();
    const tip = this.#store.record.tip?.sequence ?? 0;
    return [...this.#sites]
      .sort(([one], [other]) => (one < other ? -1 : 1))
      .map(([name, { state, downloaded, imported, lacksSinceMs, seenMs, keyId, hashes }]) => ({
        name,
        state,
        downloaded,
        imported,
        // A site that lacked nothing when it asked lacks only what was made since.
        behind_ms: downloaded === null ? null : downloaded >= tip ? 0 : Math.round(nowMs - (lacksSinceMs ?? seenMs)),
        seen_ago_ms: Math.round(nowMs - seenMs),
        key_id: keyId,
        hashes,
      }));
  }
}
