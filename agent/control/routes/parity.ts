import type { Hono } from 'hono';
import type { Agent } from '../../agent.ts';

export function addParityRoutes(_app: Hono, _agent: Agent): void {}
