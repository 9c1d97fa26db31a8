import { Fault } from '../../../src/model/fault.ts';
import type { ConsumerReport, OffsetsReport } from '../../../src/model/status/parity.ts';
import { consumerReport, offsetsReport } from '../../control/api/parity.ts';
import { withTunedHeap } from '../../heap-flags.ts';
import { EXIT, type Exit, type GlobalOptions, print, report } from '../common/command.ts';
import { misuse, onlyOne, runningChecks, show, watching } from './checks.ts';
import { renderConsumers } from './text.ts';

interface ConsumersOptions extends GlobalOptions {
  readonly once?: boolean;
  readonly group?: string;
  readonly offsets?: boolean;
}

export async function consumers(options: ConsumersOptions, name: string | undefined): Promise<Exit> {
  if (options.offsets) return offsets(options, name);
  let reports: ConsumerReport[];
  if (options.once) reports = await (await withTunedHeap(import('./in-process.ts'))).consumersOnce(options, name);
  else {
    const { client, checks } = await runningChecks(options, name);
    reports = await Promise.all(watching(checks).map((check) => consumerReport(client, check.name, 0)));
  }
  const { group: wanted } = options;
  const chosen = reports.map((one) => ({
    ...one,
    groups: one.groups.filter(({ group }) => wanted === undefined || group === wanted),
  }));
  const groups = chosen.flatMap((one) => one.groups);
  if (wanted !== undefined && groups.length === 0) {
    const message = `No group named ${wanted} is known to read the old topic.`;
    throw new Fault({ kind: 'fatal', code: 'unknown_group', message, next: 'List them with `tandem consumers`.' });
  }
  await show(options, name, chosen, renderConsumers);
  return groups.every(({ verdict }) => verdict === 'safe' || verdict === 'moved') ? EXIT.fine : EXIT.no;
}

/** Standard output gets nothing but what `kafka-consumer-groups --reset-offsets --from-file` reads. */
async function offsets(options: ConsumersOptions, name: string | undefined): Promise<Exit> {
  const { group } = options;
  if (group === undefined) throw misuse('consumers', '--offsets needs --group.');
  let answer: OffsetsReport;
  if (options.once) answer = await (await withTunedHeap(import('./in-process.ts'))).offsetsOnce(options, name, group);
  else {
    const { client, checks } = await runningChecks(options, name);
    answer = await offsetsReport(client, onlyOne(watching(checks)).name, group);
  }
  if (options.json) await report(options, answer, () => []);
  else if (answer.offsets)
    await print(answer.offsets.map((at, partition) => `${answer.topic},${partition},${at}\n`).join(''));
  else process.stderr.write(`That group has no exact offsets now. ${answer.why}\n`);
  return answer.offsets ? EXIT.fine : EXIT.no;
}
