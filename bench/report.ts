import { execFileSync } from 'node:child_process';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { formatBytes, formatCount, plural } from '../agent/text/quantities.ts';
import { tool } from '../test/support/scratch.ts';
import type { Contest, Entrant, Trial } from './workload.ts';

function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

const output = (program: string, ...args: string[]) => execFileSync(program, args, { encoding: 'utf8' }).trim();

export function describeMachine(dataFolder: string): string {
  const processor = [process.arch, cpus()[0]?.model].filter((part) => part && part !== 'unknown').join(', ');
  const fileSystem = output('df', '--output=fstype', dataFolder).split('\n').at(-1);
  const disk = fileSystem === 'tmpfs' ? 'tmpfs, where commits cost nothing (set TMPDIR to a disk)' : fileSystem;
  return [
    `Hardware: ${plural(availableParallelism(), 'core')} (${processor}), ${formatBytes(totalmem())}, data on ${disk}`,
    `Servers: ${/Ver (\S+)/.exec(output(tool('mariadbd'), '--version'))[1]} on this machine, durable commits on the target`,
  ].join('\n');
}

export function describeResults(contest: Contest, trials: ReadonlyMap<Entrant, Trial[]>): string {
  const { tandem, peers, amount, unit } = contest;
  const rates = (entrant: Entrant) => trials.get(entrant).map(({ seconds }) => amount / seconds);
  const rate = (entrant: Entrant) => median(rates(entrant));
  const entrants = [tandem, ...peers];
  const nameWidth = Math.max(...entrants.map(({ name }) => name.length));
  const row = (entrant: Entrant) => {
    const range = [Math.min(...rates(entrant)), Math.max(...rates(entrant))].map(formatCount).join(' to ');
    return `  ${entrant.name.padEnd(nameWidth)}  ${formatCount(rate(entrant)).padStart(9)} ${unit}/s  (${range})`;
  };
  const best = peers.reduce((a, b) => (rate(b) > rate(a) ? b : a));
  const own = trials.get(tandem);
  const peakBytes = Math.max(...own.map(({ peakMemoryBytes }) => peakMemoryBytes));
  const cpuSeconds = median(own.map((trial) => trial.cpuSeconds));
  return [
    `Median of ${plural(own.length, 'run')}; every copy equals the source:`,
    ...entrants.map(row),
    `Ratio: Tandem is ${(rate(tandem) / rate(best)).toFixed(2)} times as fast as the best peer (${best.name}).`,
    `Tandem's peak memory: ${formatBytes(peakBytes)}. Its processor time: ${cpuSeconds.toFixed(1)} s. Its start-up is timed too.`,
  ].join('\n');
}
