import type { AgentStatus } from '../control/api.ts';
import type { Metric } from '../http/metric.ts';

export const PUBLISHING_METRICS: readonly Metric<AgentStatus>[] = [];
