import { Fault } from '../change/fault.ts';
import type { Finding } from '../change/finding.ts';
import type { Logger } from '../change/runtime.ts';
import { type PipelineSettings, stageWrites } from '../change/settings.ts';
import { DerivedStore } from '../state/derived-store.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import { recountRefused } from '../unaided/faults.ts';
import { abandonCheckCursor } from '../verify/check-record.ts';
import type { PipelineInputs } from './assemble.ts';
import type { Ports } from './ports.ts';
import { FRESH_COPY } from './provide.ts';
import { inspectTables } from './table-findings.ts';

/** One fault for all the errors among the findings, or null. */
export function refusalFor(findings: readonly Finding[]): Fault | null {
  const [first, ...others] = findings.filter(({ level }) => level === 'error');
  if (!first) return null;
  const also = others
    .slice(0, 5)
    .map(({ message }) => ` ${message}`)
    .join('');
  return new Fault({
    kind: ['unreachable', 'server_unavailable', 'server_busy'].includes(first.code) ? 'transient' : 'fatal',
    code: first.code,
    message: first.message + also,
    next: `${first.next}${first.sql ? ` ${first.sql}` : ''}${others.length > 0 ? ' `tandem check` lists every problem with its fix.' : ''}`,
  });
}

/** Whether some table is, or would start, in a stage that writes. */
export function writesTarget(settings: PipelineSettings, store: PipelineStore): boolean {
  const stages = [...store.tables.values()].map(({ chosenStage }) => chosenStage ?? settings.stage ?? 'live');
  return (stages.length > 0 ? stages : [settings.stage ?? 'live']).some(stageWrites);
}

export const admitRun = ({ settings, ports, store, shard, runtime }: PipelineInputs): Promise<void> =>
  admit(settings, ports, store, shard.count, runtime.log);

/** Decides whether the pipeline may run against these servers with this state. */
export async function admit(
  settings: PipelineSettings,
  { source, target, unaided }: Ports,
  store: PipelineStore,
  shards: number,
  log: Logger,
): Promise<void> {
  const { name } = settings;
  const { sourceName, resyncing } = store.record;
  const lost = (code: string, message: string, remedy: string) =>
    new Fault({
      kind: 'gap',
      code,
      message,
      next: `${remedy}, or copy everything again with \`tandem resync ${name}\`.`,
    });
  if (sourceName !== null && sourceName !== source.name && !resyncing) {
    throw lost(
      'source_changed',
      `The checkpoint is for source database ${sourceName}, not ${source.name}.`,
      'Correct the config',
    );
  }
  await Promise.all([source.catalog.describe(), target.catalog.describe()]);
  const lastWriter = writesTarget(settings, store) ? await target.sink.lastWriter() : 'none';
  if (sourceName === null && !resyncing) {
    const { findings, filledTables } = await inspectTables(settings, source.catalog, target.catalog, {
      hasRun: false,
      shards,
      hasSource: !unaided,
    });
    if (lastWriter === 'another' && (filledTables.length > 0 || settings.snapshot.mode === 'never')) {
      const message = `Pipeline ${name} has written this target before, but the state folder has no checkpoint for it, so changes may have been missed.`;
      throw lost('state_missing', message, 'Restore the state folder');
    }
    const refusal = refusalFor(findings);
    if (refusal) throw refusal;
    for (const { code, message, next } of findings) log.warn({ code, next }, message);
  }

  // Versions repeat after a crash only if the same changes are counted.
  const countedUnder = JSON.stringify([settings.tables.map(({ pattern }) => pattern), settings.schema, settings.stamp]);
  const recounts = countedUnder !== store.record.countedUnder;
  if (recounts && unaided && new DerivedStore(store).begunTo > store.record.version) throw recountRefused();
  const highest = recounts ? await target.sink.highestStamp([...source.catalog.tables.keys()]) : -1;
  store.update({ sourceName: source.name, countedUnder, version: Math.max(store.record.version, highest + 1) });
}

/** Forgets the checkpoint, so that the next start copies every table over what the target has and removes the rest. */
export function startOver(store: PipelineStore): void {
  store.transaction(() => {
    abandonCheckCursor(store);
    store.update({
      resyncing: true,
      checkpoint: null,
      snapshotPosition: null,
      replaying: null,
      receipt: 0,
      countedUnder: '',
    });
    for (const [table, { claimed }] of store.tables) {
      const positions = { definedAt: null, copiedAt: null, incompleteTo: null };
      const work = claimed
        ? {
            copy: FRESH_COPY,
            backfill: { steps: ['prune' as const], member: 0, after: null },
            incomplete: true,
            resyncing: true,
          }
        : {};
      store.updateTable(table, { ...positions, ...work });
    }
  });
}
