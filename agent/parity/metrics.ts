import type { AgentStatus } from '../control/api.ts';
import type { Metric } from '../http/metric.ts';

export const PARITY_METRICS: readonly Metric<AgentStatus>[] = [];
