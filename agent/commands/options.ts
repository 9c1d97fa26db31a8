import { type Command, InvalidArgumentError } from 'commander';
import { parseDurationMs } from '../config/duration.ts';
import type { Exit } from './command.ts';

/** Hands a command all of its options, global ones included, and then its arguments. */
export type Action = <Options, Operands extends unknown[]>(
  run: (options: Options, ...operands: Operands) => Promise<Exit>,
) => (this: Command) => Promise<void>;

export function duration(text: string): number {
  try {
    return parseDurationMs(text);
  } catch (error) {
    throw new InvalidArgumentError(`It ${(error as Error).message}`);
  }
}

export function count(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text)) throw new InvalidArgumentError('It must be a whole number above zero.');
  return Number(text);
}

/** Otherwise the last would silently win. */
export function once(value: string, earlier: string | undefined): string {
  if (earlier !== undefined) throw new InvalidArgumentError('Give this option once.');
  return value;
}
