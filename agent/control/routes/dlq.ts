import type { Hono } from 'hono';
import { z } from 'zod';
import { DLQ_REASONS } from '../../../src/state/dlq-store.ts';
import type { Agent } from '../../agent.ts';
import { suggest } from '../../text/nearest.ts';
import { type DlqItem, PAGE_LIMIT } from '../api.ts';
import { parse } from '../requests.ts';

const dlqQuery = z.strictObject({
  after_id: z.coerce.number().int().min(0).optional(),
  limit: z.coerce.number().int().min(1).max(PAGE_LIMIT).default(PAGE_LIMIT),
  pipeline: z.string().optional(),
  table: z.string().optional(),
  reason: z.enum(DLQ_REASONS, { error: ({ input }) => suggest(String(input), DLQ_REASONS) }).optional(),
});

export function addDlqRoutes(app: Hono, agent: Agent): void {
  app.get('/dlq', (c) => {
    const { after_id, ...filter } = parse(dlqQuery, c.req.query());
    if (filter.pipeline !== undefined) agent.requirePipeline(filter.pipeline);
    return c.json<DlqItem[]>(agent.state.dlq.list({ ...filter, afterId: after_id }));
  });
}
