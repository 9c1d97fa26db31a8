import type { ConsumingStatus } from '../../control/api/kafka.ts';
import type { StatusRow } from '../status-rows.ts';

export const consumingRows = (_status: ConsumingStatus): StatusRow[] => [];
