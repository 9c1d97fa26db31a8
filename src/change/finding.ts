/** One problem that a check found. An error stops a pipeline from starting; a warning does not. */
export interface Finding {
  readonly level: 'error' | 'warning';
  /** Stable, in snake case, and listed in the docs. */
  readonly code: string;
  /** The cause, as a sentence. Never holds a secret. */
  readonly message: string;
  /** What the operator should do, as a sentence. */
  readonly next: string;
  /** The statement that fixes it, if one can. */
  readonly sql: string | null;
}

export const distinctFindings = (findings: readonly Finding[]): Finding[] => [
  ...new Map(findings.map((found) => [found.message + found.sql, found])).values(),
];

export const finding = (level: Finding['level'], problem: Pick<Finding, 'code' | 'message' | 'next'>): Finding => ({
  level,
  ...problem,
  sql: null,
});
