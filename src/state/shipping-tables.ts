export const SHIPPING_TABLES = '';
