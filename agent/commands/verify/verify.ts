import { type Command, Option } from 'commander';
import { notForTopics } from '../../../src/features/publish/runner/phase.ts';
import { Fault } from '../../../src/model/fault.ts';
import type { VerifyReport } from '../../../src/model/status/sweep.ts';
import { formatCount, formatDuration, plural } from '../../../src/model/text.ts';
import { sleep } from '../../../src/runtime/system-runtime.ts';
import { Scope } from '../../../src/runtime/waiting.ts';
import { cancelSweep, verifyPipeline } from '../../control/api/sweep.ts';
import type { PipelineStatus, SweepStatus } from '../../control/api.ts';
import { type ControlClient, ControlFault } from '../../control/client.ts';
import { withTunedHeap } from '../../heap-flags.ts';
import { visible } from '../../text/terminal.ts';
import { unknownPipeline } from '../../unknown-pipeline.ts';
import { agentOrConfig, runAction } from '../common/attach.ts';
import { EXIT, type Exit, type GlobalOptions, report, separated } from '../common/command.ts';
import { type Action, once } from '../common/options.ts';
import type { Verifier } from './in-process.ts';
import { renderReport } from './text.ts';

interface VerifyOptions extends GlobalOptions {
  readonly table?: string;
  readonly repair?: boolean;
}

const NO_PIPELINES = new Fault({
  kind: 'fatal',
  code: 'unknown_pipeline',
  message: 'This config has no pipeline to verify.',
  next: 'For a parity check, run `tandem parity`.',
});

async function verify(options: VerifyOptions, only: string | undefined): Promise<Exit> {
  using verifier = await findVerifier(options);
  // If there is nothing to compare, fail rather than report "equal".
  const first = only ?? verifier.pipelines[0] ?? verifier.publishers[0];
  if (first === undefined) throw NO_PIPELINES;
  if (verifier.publishers.includes(first)) throw notForTopics(first);
  if (!verifier.pipelines.includes(first)) throw unknownPipeline(first, verifier.pipelines);
  const request = { table: options.table ?? null, repair: options.repair ?? false };
  const all: VerifyReport[] = [];
  // One at a time, because pipelines often share their servers.
  for (const name of only === undefined ? verifier.pipelines : [only]) {
    using scope = new Scope();
    showProgress(name, verifier.progress, scope.signal);
    all.push(await verifier.verify(name, request, scope.signal));
  }

  const lacksTable = (found: VerifyReport) => couldNotRun(found) && found.problems[0]?.code === 'unknown_table';
  const pipelines = all.every(lacksTable) ? all : all.filter((found) => !lacksTable(found));
  const failure = pipelines.every(couldNotRun) && pipelines[0]?.problems[0];
  if (failure) throw new Fault({ kind: 'fatal', ...failure });
  const equal = pipelines.every((found) => found.equal);
  const context = { repairs: request.repair, hasAgent: verifier.isAgent };
  await report(options, { equal, pipelines }, (page) =>
    separated(pipelines.map((found) => renderReport(found, context, page))),
  );
  return pipelines.some(couldNotRun) ? EXIT.failed : equal ? EXIT.fine : EXIT.no;
}

const couldNotRun = ({ tables, problems }: VerifyReport) => tables.length === 0 && problems.length > 0;

async function findVerifier(options: GlobalOptions): Promise<Verifier> {
  const found = await agentOrConfig(options);
  if ('client' in found) return throughAgent(found.client, found.status.pipelines);
  return (await withTunedHeap(import('./in-process.ts'))).inProcess(found.file);
}

function throughAgent(client: ControlClient, all: readonly PipelineStatus[]): Verifier {
  return {
    isAgent: true,
    pipelines: all.filter(({ publishing }) => !publishing).map(({ name }) => name),
    publishers: all.filter(({ publishing }) => publishing).map(({ name }) => name),
    async progress(name, signal) {
      const status = (await client.status(signal)).pipelines.find((pipeline) => pipeline.name === name);
      return status?.sweep.running ?? null;
    },
    // Exit status 1 means that rows differ, so turn a refusal into an ordinary failure, which exits 2.
    verify: (name, request, signal) =>
      verifyPipeline(client, name, request, signal).catch((error: unknown) => {
        throw error instanceof ControlFault && error.outcome === 'refused' ? new Fault(error) : error;
      }),
    [Symbol.dispose]() {},
  };
}

export function addVerifyCommands(program: Command, action: Action): void {
  const command = program
    .command('verify [pipeline]')
    .description('compare whole tables now; differences go to the DLQ; needs no agent')
    .option('--table <table>', 'only this table', once)
    .option('--repair', 'repair missing, different and misplaced rows at once')
    .addOption(new Option('--cancel', "give up the pipeline's sweep").conflicts(['table', 'repair']))
    .action(
      action((options: VerifyOptions & { cancel?: boolean }, name?: string) => {
        if (!options.cancel) return verify(options, name);
        if (name === undefined) return command.error("error: option '--cancel' needs a pipeline");
        return runAction(options, (client) => cancelSweep(client, name));
      }),
    );
}

const PROGRESS_EVERY_MS = 500;
const CLEAR_LINE = '\r\x1b[K';
/** Turns wrapping off, so that the terminal truncates a long line, whatever the width of its characters. */
const unwrapped = (line: string) => `\x1b[?7l${line}\x1b[?7h`;

/** Keeps one line of a terminal up to date until the signal aborts. Shows nothing without a terminal. */
function showProgress(pipeline: string, read: Verifier['progress'], signal: AbortSignal): void {
  const { stderr } = process;
  if (!stderr.isTTY || process.env.TERM === 'dumb') return;
  signal.addEventListener('abort', () => stderr.write(CLEAR_LINE));
  const keepShowing = async () => {
    for (let running: SweepStatus['running'] = null; !signal.aborted; running = await read(pipeline, signal)) {
      stderr.write(CLEAR_LINE + unwrapped(visible(`${pipeline}: ${describeProgress(running)}`)));
      await sleep(PROGRESS_EVERY_MS, signal);
    }
  };
  // The call that waits for the result reports whatever has gone wrong.
  keepShowing().catch(() => {});
}

function describeProgress(running: SweepStatus['running']): string {
  if (!running) return 'starting';
  const { table, tables_done, tables_total, rows_done, rows_total, differences, eta_ms } = running;
  return [
    `${formatCount(rows_done)} of about ${plural(rows_total, 'row')}`,
    ...(eta_ms ? [`${formatDuration(eta_ms)} left`] : []),
    ...(differences > 0 ? [plural(differences, 'difference')] : []),
    `${tables_done} of ${plural(tables_total, 'table')} done`,
    `at ${table}`,
  ].join(', ');
}
