import { statSync } from 'node:fs';
import { Fault } from '../../../src/change/fault.ts';
import { State } from '../../../src/state/state.ts';
import { loadConfig } from '../../config/config.ts';
import type { Problem } from '../../control/api.ts';
import { operatorName } from '../../control/client.ts';
import { OfflineVerify } from '../../pipeline/offline.ts';
import { nowMs, SILENT, systemRuntime } from '../../system-runtime.ts';
import { withoutAgent } from '../../text/advice.ts';
import type { Verifier } from './verify.ts';

const reworded = (problem: Problem): Problem => ({ ...problem, next: withoutAgent(problem.next) });

/** The files that root made there would keep the folder's own agent from starting. */
function refuseForeignFolder(folder: string): void {
  const owner = statSync(folder, { throwIfNoEntry: false })?.uid ?? 0;
  if (process.getuid?.() !== 0 || owner === 0) return;
  throw new Fault({
    kind: 'fatal',
    code: 'state_unwritable',
    message: `No agent runs, and the state folder ${folder} belongs to the user with id ${owner}, not to root.`,
    next: 'Run this command as that user, or start the agent first.',
  });
}

/** Holds the state folder, as an agent would, until it is disposed of. */
export function inProcess(file: string): Verifier {
  const config = loadConfig(file, process.env);
  refuseForeignFolder(config.stateDir);
  const state = State.open(config.stateDir, nowMs);
  const runs = new Map(
    config.pipelines.flatMap((one) =>
      'targets' in one ? [[one.settings.name, new OfflineVerify(one, state, systemRuntime(SILENT))]] : [],
    ),
  );
  return {
    isAgent: false,
    pipelines: [...runs.keys()],
    publishers: config.pipelines.filter((one) => !('targets' in one)).map(({ settings }) => settings.name),
    progress: async (name) => runs.get(name)?.progress() ?? null,
    async verify(name, request, signal) {
      const scope = request.table === null ? 'every table' : `table ${request.table}`;
      const message = `Asked to verify${request.repair ? ' and repair' : ''} ${scope}, with no agent.`;
      state.events.record({ pipeline: name, user: operatorName(), message });
      const report = await (runs.get(name) as OfflineVerify).run(request, signal);
      const tables = report.tables.map((table) => ({ ...table, problem: table.problem && reworded(table.problem) }));
      return { ...report, tables, problems: report.problems.map(reworded) };
    },
    [Symbol.dispose]: () => state.close(),
  };
}
