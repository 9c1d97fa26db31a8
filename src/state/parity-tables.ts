export const PARITY_TABLES = '';
