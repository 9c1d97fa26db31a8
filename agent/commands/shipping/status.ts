import type { ReceivingStatus, ShippingStatus } from '../../control/api/shipping.ts';
import type { StatusRow } from '../status-rows.ts';
import type { StatusSection } from '../status-section.ts';

export const shippingSections = (_status: ShippingStatus): StatusSection[] => [];

export const receivingRows = (_status: ReceivingStatus): StatusRow[] => [];
