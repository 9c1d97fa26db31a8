export type ParityStatus = Record<string, never>;
