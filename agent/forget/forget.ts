import { Fault, isFault } from '../../src/change/fault.ts';
import { Scope } from '../../src/change/waiting.ts';
import { describeAddress, type MysqlAddress } from '../../src/mysql/address.ts';
import { Connection } from '../../src/mysql/connection.ts';
import { hasErrno } from '../../src/mysql/errors.ts';
import { LEASE_S } from '../../src/mysql/lease-table.ts';
import { UNKNOWN_DATABASE } from '../../src/mysql/schema/ensure-database.ts';
import { endLease, leaseHolder } from '../../src/mysql/sink/end-lease.ts';
import { editRecord, readRecord } from '../../src/mysql/sink/record-rows.ts';
import { tracesOf } from '../../src/replicate/ownership/forgetting.ts';
import { removePipeline, storedPipelines } from '../../src/state/removed-pipelines.ts';
import type { State } from '../../src/state/state.ts';
import type { PipelineConfig } from '../config/config.ts';
import type { ForgetRequest, ForgetResult } from '../control/api.ts';
import { plural } from '../text/quantities.ts';
import { loginsFor, pastTargets } from './past-targets.ts';

export interface Forgetter {
  readonly state: State;
  readonly pipelines: readonly PipelineConfig[];
  /** The targets of pipelines that reloads have removed, with their passwords. */
  readonly removedTargets: readonly MysqlAddress[];
}

/** The claims that were found in one database, and the reason if they must stay. */
interface Outcome {
  readonly address: MysqlAddress;
  readonly claims: number;
  readonly isRunning: boolean;
}

/**
 * Removes a pipeline that the config does not have. One that this state has run loses its state, and its claims on its
 * own targets. Any other is another host's, and loses its claims in the databases that this config names.
 */
export async function forget(forgetter: Forgetter, pipeline: string, request: ForgetRequest): Promise<ForgetResult> {
  const { state, pipelines } = forgetter;
  if (pipelines.some(({ settings }) => settings.name === pipeline)) throw stillConfigured(pipeline);
  const isStored = storedPipelines(state.database).includes(pipeline);
  const { keep_claims = false, dry_run = false } = request;
  const outcomes = keep_claims ? [] : await (isStored ? clearOwn : clearForeign)(forgetter, pipeline, request);
  const running = outcomes.find(({ isRunning }) => isRunning);
  if (!isStored && running) throw stillRunning(pipeline, running.address);
  if (!isStored && outcomes.length === 0) throw nothingKnown(pipeline);

  const entries = state.dlq.count({ pipeline });
  const cleared = outcomes.filter(({ isRunning }) => !isRunning);
  if (isStored && !dry_run) removePipeline(state.database, pipeline);
  const removed = [
    ...(isStored ? [`its state, with ${plural(entries, 'open DLQ entry', 'open DLQ entries')}`] : []),
    ...cleared.map(({ address, claims }) => `its claims on ${plural(claims, 'table')} of ${describeAddress(address)}`),
  ];
  const left = running ? ` Another agent runs it on ${describeAddress(running.address)}, so those claims stay.` : '';
  return {
    pipeline,
    message: `${dry_run ? 'Would remove' : 'Removed'} ${removed.join(', and ')}.${left}`,
    dlq_entries: entries,
    claims: cleared.reduce((sum, { claims }) => sum + claims, 0),
  };
}

const addressesIn = (pipelines: readonly PipelineConfig[]): MysqlAddress[] =>
  pipelines.flatMap((config) => [...('targets' in config ? config.targets : []), ...config.sources]);

async function clearOwn(forgetter: Forgetter, pipeline: string, request: ForgetRequest): Promise<Outcome[]> {
  const { state, pipelines, removedTargets } = forgetter;
  const known = [...removedTargets, ...addressesIn(pipelines)];
  const outcomes: Outcome[] = [];
  for (const past of pastTargets(state, pipeline)) {
    const failures: Fault[] = [];
    const logins = loginsFor(past, known, request.password ?? null);
    for (const address of logins) {
      try {
        outcomes.push(...(await clear(address, pipeline, { self: state.id, onlyOwn: true, ...request })));
        break;
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
        if (failures.push(error) === logins.length) throw claimsUnreachable(pipeline, failures[0] ?? error);
      }
    }
  }
  return outcomes;
}

/** A loop is refused for a claim on the source, so the sources are looked at too. */
async function clearForeign({ state, pipelines }: Forgetter, pipeline: string, request: ForgetRequest) {
  const addresses = new Map(addressesIn(pipelines).map((address) => [describeAddress(address), address]));
  const outcomes: Outcome[] = [];
  const failures: Fault[] = [];
  for (const address of addresses.values()) {
    try {
      outcomes.push(...(await clear(address, pipeline, { self: state.id, onlyOwn: false, ...request })));
    } catch (error) {
      if (!isFault(error, 'fatal', 'transient')) throw error;
      failures.push(error);
    }
  }
  const [failure] = failures;
  if (!failure || outcomes.length > 0) return outcomes;
  const next = `Make that database reachable for a user with SELECT, INSERT and UPDATE on its _tandem_lease. Or run the command with the config of an agent that can write there.`;
  throw new Fault({ kind: 'fatal', code: 'claims_unreachable', message: failure.message, next });
}

interface Clearing extends ForgetRequest {
  readonly self: string;
  /** Leaves a pipeline alone that another state folder has taken over. */
  readonly onlyOwn: boolean;
}

/** Gives nothing if the database has nothing of the pipeline. */
async function clear(
  address: MysqlAddress,
  pipeline: string,
  { self, onlyOwn, dry_run }: Clearing,
): Promise<Outcome[]> {
  using scope = new Scope();
  const connection = await Connection.open(address, scope.signal).catch((error: unknown) =>
    hasErrno(error, UNKNOWN_DATABASE) ? null : Promise.reject(error),
  );
  while (connection) {
    const { agents, claims, isGroup, removal } = tracesOf(await readRecord(connection), pipeline);
    const holder = await leaseHolder(connection, pipeline);
    if (removal.length === 0 && holder !== self) break;
    if (onlyOwn && !isGroup && !(holder === null ? agents.has(self) : holder === self)) break;
    if (dry_run) return [{ address, claims, isRunning: false }];
    if (!(await endLease(connection, pipeline, self))) return [{ address, claims, isRunning: true }];
    if (removal.length === 0 || (await editRecord(connection, removal))) return [{ address, claims, isRunning: false }];
  }
  return [];
}

const stillConfigured = (pipeline: string) =>
  new Fault({
    kind: 'fatal',
    code: 'pipeline_in_use',
    message: `Pipeline ${pipeline} is in the config.`,
    next: 'Remove it from the config, run `tandem reload` if the agent is running, and then repeat the command.',
  });

const stillRunning = (pipeline: string, address: MysqlAddress) =>
  new Fault({
    kind: 'fatal',
    code: 'pipeline_in_use',
    message: `Another agent is running pipeline ${pipeline} on ${describeAddress(address)}.`,
    next: `Stop it there first. A dead agent's lease ends within ${LEASE_S} s.`,
  });

const nothingKnown = (pipeline: string) =>
  new Fault({
    kind: 'fatal',
    code: 'unknown_pipeline',
    message: `Neither the state folder nor a database in the config has anything of pipeline ${pipeline}.`,
    next: 'Check the name. `tandem status` lists the removed pipelines.',
  });

const claimsUnreachable = (pipeline: string, cause: Fault) =>
  new Fault({
    kind: 'fatal',
    code: 'claims_unreachable',
    message: `Tandem cannot remove the claims of pipeline ${pipeline} from its target, so its state is kept. ${cause.message}`,
    next: "Tandem stores no password, so put the target's in TANDEM_TARGET_PASSWORD and repeat the command. If that target is gone for good, add --keep-claims.",
  });
