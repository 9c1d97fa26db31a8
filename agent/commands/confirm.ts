import { createInterface } from 'node:readline/promises';
import { Fault } from '../../src/change/fault.ts';
import { visible } from '../text/visible.ts';

/** Asks on the terminal, and gives the answer in lower case. Off a terminal it refuses, and names `--yes`. */
export async function ask(question: string, choices: string): Promise<string> {
  if (!process.stdin.isTTY) {
    const next = 'There is no terminal to ask on. Add --yes to go ahead.';
    throw new Fault({ kind: 'fatal', code: 'confirmation_needed', message: question, next });
  }
  using prompt = createInterface({ input: process.stdin, output: process.stderr });
  return (await prompt.question(`${visible(question)} ${choices} `).catch(() => '')).trim().toLowerCase();
}

/** The default answer is no. */
export async function confirm(question: string, { yes }: { readonly yes?: boolean }): Promise<boolean> {
  return yes === true || ['y', 'yes'].includes(await ask(question, '[y/N]'));
}
