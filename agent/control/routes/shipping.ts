import type { Context, Hono } from 'hono';
import { z } from 'zod';
import { Fault } from '../../../src/change/fault.ts';
import type { Agent } from '../../agent.ts';
import type { Feed } from '../../shipping/serve/feed.ts';
import type { ActionResult } from '../api.ts';
import { jsonBody, parse, tableBody, userOf } from '../requests.ts';

// Strict, since a misspelt `table` would otherwise copy every table.
const forgetBody = z.strictObject({ site: z.string().min(1) });

export function addShippingRoutes(app: Hono, agent: Agent): void {
  async function act(c: Context, message: string, action: (feed: Feed) => unknown) {
    const name = c.req.param('name') ?? '';
    const feeds = agent.shipping.running?.feeds ?? new Map<string, Feed>();
    const feed = feeds.get(name);
    if (!feed) {
      const next = feeds.size > 0 ? `It serves ${[...feeds.keys()].join(', ')}.` : 'Run this where the feed is served.';
      throw new Fault({ kind: 'fatal', code: 'unknown_feed', message: `This agent has no feed ${name}.`, next });
    }
    await action(feed);
    agent.record(userOf(c), name, message);
    return c.json<ActionResult>({ pipeline: name, message });
  }

  app.post('/feeds/:name/hash', (c) =>
    act(c, 'Ordered table hashes. Each site compares when it gets there.', (feed) => feed.orderHashes()),
  );
  app.post('/feeds/:name/recopy', async (c) => {
    const { table } = parse(tableBody, await jsonBody(c));
    const message = `Started to copy ${table === null ? 'every table' : `table ${table}`} to every site again.`;
    return act(c, message, (feed) => feed.recopy(table));
  });
  app.post('/feeds/:name/forget', async (c) => {
    const { site } = parse(forgetBody, await jsonBody(c));
    return act(c, `Forgot site ${site}, until it asks again.`, (feed) => feed.sites.forget(site));
  });
}
