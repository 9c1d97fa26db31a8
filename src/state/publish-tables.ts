export const PUBLISH_TABLES = '';
