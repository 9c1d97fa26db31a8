import { type Command, InvalidArgumentError, Option } from 'commander';
import { timeMs } from '../../../src/features/parity/compare/tolerance.ts';
import type { ParityReport } from '../../../src/model/status/parity.ts';
import { clearParity, DEFAULT_SAMPLES, findingCount, parityReport } from '../../control/api/parity.ts';
import { PAGE_LIMIT } from '../../control/api.ts';
import { withTunedHeap } from '../../heap-flags.ts';
import { runAction } from '../common/attach.ts';
import { EXIT, type Exit, type GlobalOptions } from '../common/command.ts';
import { confirm } from '../common/confirm.ts';
import { type Action, count, duration, once } from '../common/options.ts';
import { misuse, runningChecks, show } from './checks.ts';
import { consumers } from './consumers.ts';
import { renderReport } from './text.ts';

const SAMPLES_IN_TEXT = 3;

interface ParityOptions extends GlobalOptions {
  readonly once?: boolean;
  readonly since?: number;
  readonly samples?: number;
  readonly reset?: boolean;
  readonly restart?: boolean;
}

async function parity(options: ParityOptions, name: string | undefined): Promise<Exit> {
  if (options.since !== undefined && !options.once) throw misuse('parity', '--since needs --once.');
  if (options.reset || options.restart) return clear(options, name);
  const samples = options.samples ?? (options.json ? DEFAULT_SAMPLES : SAMPLES_IN_TEXT);
  let reports: ParityReport[];
  if (options.once) reports = await (await withTunedHeap(import('./in-process.ts'))).parityOnce(options, name, samples);
  else {
    const { client, checks } = await runningChecks(options, name);
    reports = await Promise.all(checks.map((check) => parityReport(client, check.name, samples)));
  }
  await show(options, name, reports, renderReport);
  if (reports.some((one) => findingCount(one) > 0)) return EXIT.no;
  // A check that cannot read its topics has no findings, but that must not count as success.
  return reports.some(({ problem }) => problem) ? EXIT.failed : EXIT.fine;
}

async function clear(options: ParityOptions, name: string | undefined): Promise<Exit> {
  const how = options.restart ? 'restart' : 'reset';
  if (name === undefined) throw misuse('parity', `--${how} needs the name of a check.`);
  const after = options.restart ? 'read both topics again from the start' : 'carry on from here';
  if (!(await confirm(`Clear all counts and findings of ${name}, and ${after}?`, options))) return EXIT.no;
  return runAction(options, (client) => clearParity(client, name, how));
}

export function addParityCommands(program: Command, action: Action): void {
  program
    .command('parity [name]')
    .description("report where a new publisher's messages differ from the old one's")
    .option('--once', 'read both topics from start to end now; needs no agent')
    .option('--since <time>', 'with --once: only messages since then, or this recent, such as 1h', since)
    .option('--samples <count>', 'how many of each kind to list (default: 3, or 100 with --json)', samples)
    .addOption(new Option('--reset', 'clear the counts and findings, and carry on').conflicts(['once', 'restart']))
    .addOption(new Option('--restart', 'clear them, and read both topics again').conflicts('once'))
    .action(action(parity));
  program
    .command('consumers [name]')
    .description('report which consumer groups can move to the new cluster')
    .option('--group <id>', 'only this group', once)
    .option('--offsets', 'print the offsets at which that group would get each remaining message once')
    .option('--once', 'ask the clusters directly; needs no agent')
    .action(action(consumers));
}

function since(text: string): number {
  const atMs = timeMs(text);
  if (!/^\d{4}-/.test(text)) return Date.now() - duration(text);
  if (Number.isNaN(atMs)) throw new InvalidArgumentError('It must be a time such as 2026-03-01T09:00Z, or a duration.');
  return Math.floor(atMs);
}

function samples(text: string): number {
  if (count(text) > PAGE_LIMIT) throw new InvalidArgumentError(`Only the first ${PAGE_LIMIT} are kept.`);
  return count(text);
}
