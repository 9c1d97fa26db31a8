import type { Hono } from 'hono';
import type { Agent } from '../../agent.ts';

export function addHealthRoutes(_app: Hono, _agent: Agent): void {}
