import { Command, Option } from 'commander';
import { Fault } from '../../src/model/fault.ts';
import { suggest } from '../../src/model/text.ts';
import { VERSION } from '../../src/model/version.ts';
import type { OpenConsole } from '../control/api/console.ts';
import { withTunedHeap } from '../heap-flags.ts';
import { visible } from '../text/terminal.ts';
import { attach, reload, runAction } from './common/attach.ts';
import { EXIT, type Exit, type GlobalOptions } from './common/command.ts';
import { type Action, collect, duration, once, refuseRepeats } from './common/options.ts';
import { addCutoverCommands } from './cutover/commands.ts';
import { addDlqCommands } from './dlq/commands.ts';
import { addDrillCommands } from './drill.ts';
import { addForceSyncCommands } from './force-sync.ts';
import { forget } from './forget.ts';
import { addParityCommands } from './parity/commands.ts';
import { addPublishCommands } from './publish/commands.ts';
import { addShippingCommands } from './shipping/commands.ts';
import { status } from './status.ts';
import { addVerifyCommands } from './verify/verify.ts';
import { wait } from './wait.ts';

async function showConsole(
  openConsole: OpenConsole,
  options: GlobalOptions & { readonly readOnly?: boolean },
): Promise<Exit> {
  if (!process.stdin.isTTY || !process.stdout.isTTY || process.env.TERM === 'dumb') {
    throw new Fault({
      kind: 'fatal',
      code: 'no_terminal',
      message: 'The console needs a terminal.',
      next: 'Run `tandem status` instead, or connect with `ssh -t`. `tandem --help` lists the commands.',
    });
  }
  const client = await attach(options);
  // Ask for the status before the alternate screen opens, so that an error stays visible.
  const status = await client.status();
  await openConsole(client, { readOnly: options.readOnly ?? false, status });
  return EXIT.fine;
}

/**
 * Builds the `tandem` command line. Commands that need SQLite, a driver or Ink are imported on use, so that the
 * others start fast and need no writable home folder.
 */
export function createProgram(openConsole: OpenConsole, finish: (exit: Exit) => void): Command {
  const action: Action = <Options, Operands extends unknown[]>(
    run: (options: Options, ...operands: Operands) => Promise<Exit>,
  ) =>
    async function (this: Command) {
      finish(await run(this.optsWithGlobals() as Options, ...(this.processedArgs as Operands)));
    };

  const program = new Command('tandem')
    .description("Copies a live database's changes to another. With no command, opens the console.")
    .version(VERSION)
    .option('-c, --config <file>', 'the config file (default: tandem.yaml)')
    .option('--socket <path>', "a running agent's control socket")
    .option('-y, --yes', 'do not ask for confirmation')
    .option('--json', 'print the answer as JSON')
    .configureHelp({ showGlobalOptions: true })
    .addHelpText('after', '\nExit status: 0 fine, 1 the answer is no, 2 could not run.')
    .configureOutput({ outputError: (text, write) => write(text.split('\n').map(safeToShow).join('\n')) })
    .exitOverride();

  program
    .command('console', { isDefault: true })
    .description('watch a running agent')
    .option('--read-only', 'allow no changes')
    .action(action(showConsole.bind(null, openConsole)));
  program
    .command('demo')
    .description('a private playground with real servers, traffic and the console')
    .action(async () => (await withTunedHeap(import('../demo/demo.ts'))).runDemo(openConsole));
  program
    .command('init')
    .description('look at both servers and write a commented config file')
    .requiredOption(
      '--source <url>',
      'mysql://USER:PASSWORD@HOST:PORT/DATABASE, or mongodb://…; repeat it to merge databases',
      collect,
    )
    .requiredOption('--target <url>', 'the mysql:// URL of the copy')
    .option('--name <name>', "the pipeline's name (default: the source database's)")
    .action(action(async (options: never) => (await import('./init.ts')).init(options)));
  program
    .command('check [pipeline]')
    .description('test settings, privileges, keys and schemas; print the fixes')
    .action(action(async (options: never, name?: string) => (await import('./check.ts')).check(options, name)));
  program
    .command('run')
    .description('run the agent; SIGTERM drains, SIGHUP reloads')
    .addOption(
      new Option('--log-level <level>', 'the least to log').choices(['debug', 'info', 'warn', 'error']).default('info'),
    )
    .addOption(new Option('--log-format <format>', 'default: text on a terminal, else json').choices(['text', 'json']))
    .action(action(async (options: never) => (await withTunedHeap(import('./run.ts'))).run(options)));
  program
    .command('status')
    .description("show each pipeline's state, lag, rate and DLQ")
    .option('--check', 'exit 1 when a person is needed')
    .action(action(status));
  program
    .command('wait [pipeline]')
    .description('return once all that the source has committed is applied or parked')
    .addOption(
      new Option('--timeout <duration>', 'give up after this long; 0 never does')
        .argParser(duration)
        .default(60_000, '60s'),
    )
    .action(action(wait));
  program
    .command('pause <pipeline>')
    .description(
      'stop replication until resumed, also across restarts; forceSync, dlq replay and verify --repair still write',
    )
    .action(action((options: never, name: string) => runAction(options, (client) => client.pause(name))));
  program
    .command('resume <pipeline>')
    .description('carry on after a pause or a stop')
    .action(action((options: never, name: string) => runAction(options, (client) => client.resume(name))));
  program
    .command('resync <pipeline>')
    .description('copy again in place, and remove target rows that the source lacks')
    .option('--table <table>', 'only this table', once)
    .option('--keep-history', 'in a table that had rows before Tandem, park such rows instead')
    .action(
      action((options: { table?: string; keepHistory?: boolean; json?: boolean }, name: string) =>
        runAction(options, (client) => client.resync(name, options.table ?? null, options.keepHistory)),
      ),
    );
  program
    .command('forget <pipeline>')
    .description("remove a removed pipeline's state and DLQ entries, and its claims on the target")
    .option('--keep-claims', 'remove only the state, as for a target that is gone')
    .action(action(forget));
  program.command('reload').description('apply the config file; only changed pipelines restart').action(action(reload));

  for (const add of [
    addDlqCommands,
    addVerifyCommands,
    addDrillCommands,
    addForceSyncCommands,
    addCutoverCommands,
    addPublishCommands,
    addParityCommands,
    addShippingCommands,
  ])
    add(program, action);
  refuseRepeats(program);

  // Any unknown word would otherwise be taken for an argument of the default command.
  return program.hook('preSubcommand', (_, chosen) => {
    const [word] = program.args;
    if (word === undefined || word.startsWith('-') || word === chosen.name()) return;
    const names = program.commands.map((command) => command.name());
    program.error(`error: unknown command '${word}'. ${suggest(word, names)}`);
  });
}

/** A usage error repeats what was typed, which may be a URL with its password. */
const safeToShow = (line: string) => visible(line.replace(/(:\/\/[^:/@\s]*):.*@/, '$1:…@'));
