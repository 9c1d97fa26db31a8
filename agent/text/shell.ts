import { shellWord } from '../../src/change/shell-word.ts';

/** A command line that can be pasted into a shell. */
export const commandLine = (...words: readonly string[]): string => words.map(shellWord).join(' ');
