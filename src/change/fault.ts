/**
 * - `transient`: trying again may work.
 * - `row`: the target refuses one of the rows.
 * - `clash`: a row wants a unique value that another row holds.
 * - `schema`: a table or column is not as it was last described.
 * - `gap`: changes cannot be had from the log; only a new copy mends that.
 * - `fatal`: a person must act.
 */
export type FaultKind = 'transient' | 'row' | 'clash' | 'schema' | 'gap' | 'fatal';

interface FaultFacts {
  readonly kind: FaultKind;
  /** Stable, in snake case, and listed in the docs. */
  readonly code: string;
  /** The cause, as a sentence. Never holds a secret. */
  readonly message: string;
  /** What the operator should do, as a sentence. */
  readonly next: string;
  readonly cause?: unknown;
}

/** Every failure that Tandem expects. Anything else that is thrown is a bug. */
export class Fault extends Error {
  readonly kind: FaultKind;
  readonly code: string;
  readonly next: string;

  constructor({ kind, code, message, next, cause }: FaultFacts) {
    super(message, { cause });
    this.kind = kind;
    this.code = code;
    this.next = next;
  }
}

export function isFault(error: unknown, ...kinds: FaultKind[]): error is Fault {
  return error instanceof Fault && kinds.includes(error.kind);
}

export function asFault(error: unknown): Fault {
  if (error instanceof Fault) return error;
  return new Fault({
    kind: 'fatal',
    code: 'internal',
    message: `Tandem hit an unexpected error: ${error instanceof Error ? error.message : String(error)}.`,
    next: 'Report it with the log, then run `tandem resume`.',
    cause: error,
  });
}
