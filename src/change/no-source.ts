import { Fault } from './fault.ts';

/** `what` starts a sentence: "A sweep". */
export const noSource = (what: string): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'no_source',
    message: `${what} needs the source database, and this pipeline has no source: it only reads a log of changes.`,
    next: 'Parked rows can still be written with `tandem dlq replay`. See docs/no-source.md for what else holds.',
  });
