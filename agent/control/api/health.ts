import type { Alert } from '../api.ts';

/** `GET /v1/health`, with status 200 or 503. The alerts are those of `GET /v1/status`. */
export interface Health {
  readonly healthy: boolean;
  readonly alerts: readonly Alert[];
}
