import type { Locking } from './snapshot-source.ts';

export const STAGES = ['off', 'verify', 'shadow', 'live'] as const;
export type Stage = (typeof STAGES)[number];

export interface TableRules {
  readonly key: readonly string[] | null;
  readonly ignoreColumns: readonly string[];
}

export interface StampColumns {
  readonly commitTime: string | null;
  readonly appliedTime: string | null;
}

/** One pipeline's config, without its addresses. Plain data, so two can be compared. */
export interface PipelineSettings {
  readonly name: string;
  /** Names or globs with their rules. An exact name wins, then the first glob that matches. */
  readonly tables: readonly { readonly pattern: string; readonly rules: TableRules }[];
  readonly schema: 'manual' | 'mirror';
  readonly snapshot: { readonly mode: 'initial' | 'never'; readonly locking: Locking; readonly lockTimeoutMs: number };
  readonly stamp: StampColumns;
  readonly lanes: number;
  /** Null when the config states none. */
  readonly stage: Stage | null;
}

export const writesTarget = ({ stage }: PipelineSettings): boolean => stage !== 'off' && stage !== 'verify';
