import { CommanderError } from 'commander';
import { EXIT, type Exit, type GlobalOptions } from './agent/commands/common/command.ts';
import { createProgram } from './agent/commands/program.ts';
import type { OpenConsole } from './agent/control/api/console.ts';
import { ControlFault } from './agent/control/client.ts';
import { withTunedHeap } from './agent/heap-flags.ts';
import { Page, visibleJson } from './agent/text/terminal.ts';
import { asFault, COMMAND_WORDING, problemOf } from './src/model/fault.ts';

let exit: Exit = EXIT.fine;
// Ink and React load only for the commands that show the console.
const openConsole: OpenConsole = async (...args) =>
  (await withTunedHeap(import('./ui/open-console.tsx'))).openConsole(...args);
const program = createProgram(openConsole, (result) => {
  exit = result;
});

/** Prints why a command failed, and returns its exit status. */
function reportError(error: unknown): Exit {
  // Commander has printed its own message.
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.fine : EXIT.failed;
  const fault = asFault(error).worded(COMMAND_WORDING);
  const page = new Page(process.stderr);
  const causes = fault.code === 'config_invalid' ? fault.message.split('\n') : [fault.message];
  const lines = [
    ...causes.map((cause) => page.paragraph('Error: ', cause, 'red')),
    page.paragraph('Next:  ', fault.next),
  ];
  process.stderr.write(`${lines.join('\n')}\n`);
  if (program.opts<GlobalOptions>().json)
    process.stdout.write(`${visibleJson(JSON.stringify({ error: problemOf(fault) }))}\n`);
  return error instanceof ControlFault && error.outcome === 'refused' ? EXIT.no : EXIT.failed;
}

process.on('uncaughtException', (error) => process.exit(reportError(error)));
// Log rotators send SIGUSR1. Without a handler, Node would open the debugger to every local user.
process.on('SIGUSR1', () => {});
// A reader such as `head` may close the pipe early. An agent must keep running when the reader of its log exits.
process.stdout.on('error', ({ code }: NodeJS.ErrnoException) => code !== 'EPIPE' && process.exit(EXIT.failed));
process.stderr.on('error', () => {});

await program.parseAsync().catch((error: unknown) => {
  if ((error as NodeJS.ErrnoException | null)?.code !== 'EPIPE') exit = reportError(error);
});
// A connection to a hung server must not keep a finished command alive.
await Promise.all(
  [process.stdout, process.stderr].map((stream) => new Promise((flushed) => stream.write('', flushed))),
);
process.exit(exit);
