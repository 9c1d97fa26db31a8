import type { ParityStatus } from '../../control/api/parity.ts';
import type { StatusSection } from '../status-section.ts';

export const paritySections = (_status: ParityStatus): StatusSection[] => [];
