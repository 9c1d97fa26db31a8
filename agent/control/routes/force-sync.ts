import type { Hono } from 'hono';
import type { Agent } from '../../agent.ts';

export function addForceSyncRoutes(_app: Hono, _agent: Agent): void {}
