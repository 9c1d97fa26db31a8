import { Fault } from '../../src/change/fault.ts';
import { visible } from '../text/visible.ts';

/** Thrown for one bad value. The message follows the setting's name, and never repeats a value: it may be a secret. */
export class BadValue extends Error {}

export interface Mistake {
  readonly line: number;
  readonly message: string;
}

const MAX_SHOWN = 30;

/** Its message has a line for each mistake. */
export function configFault(file: string, mistakes: readonly Mistake[]): Fault {
  const ordered = mistakes.toSorted((a, b) => a.line - b.line);
  const lines = [...new Set(ordered.map(({ line, message }) => visible(`${file}:${line}: ${message}`)))];
  if (lines.length > MAX_SHOWN) lines.splice(MAX_SHOWN, lines.length, `And ${lines.length - MAX_SHOWN} more.`);
  return new Fault({
    kind: 'fatal',
    code: 'config_invalid',
    message: lines.join('\n'),
    next: `Correct ${lines.length === 1 ? 'that line' : 'those lines'} and try again.`,
  });
}
