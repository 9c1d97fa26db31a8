import type { StatusRow } from './status-rows.ts';

/** A part of `tandem status` that is no pipeline. The alerts that bear its name are shown above its rows. */
export interface StatusSection {
  readonly name: string;
  /** What follows the name on its line. */
  readonly facts: readonly string[];
  readonly rows: readonly StatusRow[];
}
