import type { PublishingStatus } from '../../control/api/publish.ts';
import type { StatusRow } from '../status-rows.ts';

export const publishingRows = (_status: PublishingStatus): StatusRow[] => [];
