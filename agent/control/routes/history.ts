import type { Hono } from 'hono';
import type { Agent } from '../../agent.ts';

export function addHistoryRoutes(_app: Hono, _agent: Agent): void {}
