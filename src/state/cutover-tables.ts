/** Part of format 1. */
export const CUTOVER_TABLES = '';
