import { Fault } from '../../src/change/fault.ts';
import type { Logger } from '../../src/change/runtime.ts';
import type { State } from '../../src/state/state.ts';

/** What a next step says to do before, or instead of, copying again. That part holds with no source too. */
const REMEDY_BEFORE_RESYNC = /^(.*?)(?:, then run|, or run|, or copy everything again with| and run) `tandem resync/;

export const shuttingDown = (): Fault =>
  new Fault({
    kind: 'fatal',
    code: 'agent_stopping',
    message: 'The pipeline is shutting down.',
    next: 'Try again once it is back.',
  });

/**
 * Adapters do not know the pipeline's name, so their next steps leave a place for it. Nor do they know whether there
 * is a source to copy from: where there is none, `startOver` replaces the advice to.
 */
export function advisedFor(pipeline: string, fault: Fault, startOver?: string): Fault {
  const remedy = REMEDY_BEFORE_RESYNC.exec(fault.next);
  const advice =
    startOver && fault.next.includes('`tandem resync') ? `${remedy ? `${remedy[1]}. ` : ''}${startOver}` : fault.next;
  const next = advice
    .replaceAll(' PIPELINE`', ` ${pipeline}\``)
    .replace(/`tandem (resume|resync)`/g, `\`tandem $1 ${pipeline}\``);
  return withNext(fault, next);
}

/** In a feed's words: it has no `resume`, as it tries again by itself. */
export function advisedForFeed(feed: string, fault: Fault): Fault {
  const next = fault.next
    .replace(/`tandem resync( PIPELINE)?`/g, `\`tandem feed recopy ${feed}\``)
    .replace(/(,? then|\. Then) run `tandem resume( PIPELINE)?`/, '. The feed tries again by itself');
  return withNext(fault, next);
}

const withNext = (fault: Fault, next: string): Fault =>
  next === fault.next ? fault : new Fault({ ...fault, message: fault.message, next, cause: fault.cause });

export function logFault(log: Logger, level: 'warn' | 'error', { code, next, message, cause }: Fault): void {
  const stack = code === 'internal' && cause instanceof Error ? { stack: cause.stack } : {};
  log[level]({ code, next, ...stack }, message);
}

export function recordIfAble(state: State, pipeline: string, message: string): void {
  try {
    state.events.record({ pipeline, user: null, message });
  } catch {
    // The disk may be what stopped the pipeline; the log has the cause.
  }
}
