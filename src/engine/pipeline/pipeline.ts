import { Fault, problemOf } from '../../model/fault.ts';
import { stageWrites } from '../../model/settings.ts';
import { abortable, aborted, Scope, type Task, together, Wakeup } from '../../runtime/waiting.ts';
import { Rate } from '../core/rate.ts';
import { isAdopted, PRUNE_AND_COPY } from '../core/tables.ts';
import { writesTarget } from '../core/take-on-table.ts';
import { admitRun } from '../replicate/admission.ts';
import { HistoryGuard } from '../replicate/source-history.ts';
import { watchTables } from '../verify/table-watch.ts';
import { assemble, type Parts, type PipelineInputs } from './assemble.ts';
import { SideTasks } from './side-tasks.ts';
import type { RunStatus } from './status-core.ts';

const DISCOVER_EVERY_MS = 5000;
const SAMPLE_EVERY_MS = 500;
const DRAIN_MS = 10_000;

/** One run of a pipeline, from its saved state until it is stopped or fails. */
export class Pipeline {
  readonly parts: Parts;
  readonly #history: HistoryGuard;
  readonly #side: SideTasks;
  readonly #rate = new Rate();
  /** Notified when the pipeline is paused or resumed, or starts to stream. */
  readonly #changed = new Wakeup();
  /** Aborted to pause. The lanes outlive it, so that a refresh works while paused. */
  #flow: Scope | null = null;
  #isStreaming = false;
  #retentionMs: number | null = null;

  private constructor(inputs: PipelineInputs) {
    this.parts = assemble(inputs);
    this.#history = new HistoryGuard(inputs.ports.source.history, inputs.store, {
      readTo: () => this.parts.progress.dispatched?.position ?? null,
      assumed: () => this.#noteAssumedHistory(),
    });
    this.#side = new SideTasks(inputs.runtime);
  }

  /** Checks that the pipeline may run, and takes the lease. */
  static async admit(inputs: PipelineInputs): Promise<Pipeline> {
    await inputs.ports.group?.prepare();
    await admitRun(inputs);
    const pipeline = new Pipeline(inputs);
    // This comes after admission, which reads no rows and decides which checkpoint the run starts from.
    await pipeline.#history.confirm();
    const { checkpoints } = pipeline.parts;
    await (writesTarget(inputs.settings, inputs.store) ? checkpoints.holdLease(true) : checkpoints.fenceEarlierRun());
    return pipeline;
  }

  /**
   * Returns after `stop`, once what was read has been written and saved. It aborts `life`, which must close the ports,
   * so that no task outlives the run.
   */
  async run(stop: AbortSignal, life: Scope): Promise<void> {
    const { parts } = this;
    const { lanes, retries, checkpoints, marks, changeLog, runtime, groupMember } = parts;
    using flowing = new Scope(life.signal, stop, this.#history.signal);
    const apply = groupMember?.guard(parts.flow.apply) ?? parts.flow.apply;
    const tasks: Task[] = [
      async (signal) => groupMember?.run(() => this.steer(), signal),
      (signal) => lanes.run((writer, batch, own) => retries.run(own, () => apply(writer, batch, own)), signal),
      (signal) => checkpoints.run(retries, signal),
      (signal) => marks.retire(changeLog, retries, runtime, signal),
      () => this.#runSideTasks(flowing.signal).catch((error) => flowing.abort(error)),
      (signal) => this.#sampleRate(signal),
      (signal) => this.#discoverRegularly(signal),
      () => this.#flowUnlessPaused(flowing.signal).catch((error) => flowing.abort(error)),
      async (signal) => {
        await aborted(flowing.signal);
        await this.#drain(signal);
        throw flowing.signal.reason;
      },
    ];
    await Promise.all(tasks.map((task) => task(life.signal).catch((error) => life.abort(error))));
    if (life.signal.reason !== stop.reason) throw life.signal.reason;
  }

  /** Pauses or resumes, as the stored `paused` says. */
  steer(): void {
    if (this.parts.store.record.paused) this.#flow?.abort();
    this.#changed.notify();
  }

  /** Returns once everything that the source has committed so far is applied or parked. */
  async wait(signal: AbortSignal): Promise<void> {
    const { discovery, progress, tables, stageReconciler, cascadeWorker, retries, checkpoints, groupMember } =
      this.parts;
    const attempt = <T>(work: () => Promise<T>) => abortable(retries.run(signal, work), signal);
    await this.#changed.until(() => this.#isStreaming, signal);
    await groupMember?.caughtUp(signal);
    await progress.reached(await attempt(() => discovery.run()), signal);
    if (discovery.hasPendingTables) await attempt(() => discovery.run());
    const backfilled = () => tables.backfilling().length === 0;
    do {
      await tables.changed.until(backfilled, signal);
      await this.parts.deferredRows.settled(signal);
      await stageReconciler.settled(signal);
      await cascadeWorker.settled(signal);
      await groupMember?.settled(signal);
    } while (!backfilled());
    await attempt(() => this.parts.flow.settle(signal));
    await attempt(() => checkpoints.save());
    await groupMember?.commit(signal);
  }

  /** Copies tables again in place, while the stream continues. */
  async resync(table: string | null, keepsHistory = false): Promise<void> {
    const { store, discovery, tables, settings } = this.parts;
    await discovery.run((name) => name === table);
    const names = tables
      .statuses()
      .filter(({ stage }) => stageWrites(stage))
      .map(({ name }) => name);
    if (table !== null && !names.includes(table)) {
      const message = `Pipeline ${settings.name} writes no table ${table}.`;
      const next = 'See its tables and their stages with `tandem status --json`.';
      throw new Fault({ kind: 'fatal', code: 'unknown_table', message, next });
    }
    store.transaction(() => {
      for (const name of table === null ? names : [table]) {
        store.updateTable(name, {
          claimed: true,
          adopted: store.tables.get(name)?.claimed ? isAdopted(this.parts, name) : true,
          resyncing: !keepsHistory,
        });
        tables.backfill(name, PRUNE_AND_COPY);
      }
    });
    await discovery.run();
  }

  status(): RunStatus {
    const { store, retries, progress, lanes, snapshotter, tables, changeLog } = this.parts;
    const { paused, checkpoint } = store.record;
    const trouble = progress.memberTrouble ?? retries.trouble;
    const lag = progress.lagMs();
    const { large } = progress;
    return {
      state: paused ? 'paused' : trouble ? 'retrying' : checkpoint === null ? 'copying' : 'streaming',
      problem: trouble && problemOf(trouble),
      lag_ms: lag,
      changes_per_s: this.#rate.perSecond,
      changes_total: lanes.writtenCount,
      queued_bytes: lanes.queuedBytes,
      batch_cap: lanes.batchCap,
      position: checkpoint === null ? null : changeLog.describe(checkpoint),
      log_left_ms: this.#retentionMs === null ? null : Math.max(0, this.#retentionMs - (lag ?? 0)),
      snapshot: snapshotter.progress,
      large_transaction: large && { done_bytes: large.doneBytes, total_bytes: large.totalBytes },
      tables: tables.statuses(),
      lag_by_stage: this.parts.timings.read(),
      notices: [
        ...this.#side.problems,
        ...(this.parts.groupMember?.notices() ?? []),
        ...this.parts.stageReconciler.notices(),
        ...(this.parts.ports.target.editor.notices?.() ?? []),
        ...this.parts.discovery.indexes.notices(),
        ...this.parts.flow.notices(),
      ],
    };
  }

  #noteAssumedHistory(): void {
    const { settings, sweeper, record, log } = this.parts;
    const message =
      "The source has the checkpoint's GTIDs or offset, but no log that proves its history to be the same. Tandem goes on.";
    log.warn({ code: 'history_assumed' }, message);
    record(message);
    if (settings.verify.enabled) sweeper.request(null);
  }

  async #flowUnlessPaused(signal: AbortSignal): Promise<never> {
    const { store, progress, discovery, retries } = this.parts;
    const { checkpoint, version, paused, currentMs } = store.record;
    if (checkpoint !== null) {
      progress.startAt({ position: checkpoint, version }, paused ? currentMs : null);
      await retries.run(signal, () => discovery.run());
    }
    for (;;) {
      this.#changed.notify();
      await this.#changed.until(() => !store.record.paused, signal);
      using flow = new Scope(signal);
      this.#flow = flow;
      await this.#copyThenStream(flow.signal).catch((error) => {
        this.#history.noteFailure(error);
        if (signal.aborted || !flow.signal.aborted) throw error;
      });
    }
  }

  async #copyThenStream(signal: AbortSignal): Promise<void> {
    const { parts } = this;
    const { store, retries, snapshotter, flow } = parts;
    if (store.record.checkpoint === null) {
      await retries.run(signal, (recovered) => snapshotter.run(recovered, signal));
      // On a quiet source the checkpoint does not move, and a pause needs a time to count its lag from.
      store.update({ currentMs: parts.runtime.nowMs() });
    }
    await flow.prepare(signal);
    this.#isStreaming = true;
    this.#changed.notify();
    parts.progress.isFlowing = true;
    try {
      await together(signal, flow.tasks);
    } finally {
      parts.progress.isFlowing = false;
      parts.progress.memberTrouble = null;
    }
  }

  /** Runs verification and repair. They continue while paused, and their failures never stop replication. */
  async #runSideTasks(signal: AbortSignal): Promise<void> {
    const { delayedCheck, repairer, flow, store, discovery } = this.parts;
    await this.#changed.until(() => store.record.checkpoint !== null && discovery.head !== null, signal);
    const tasks: Record<string, Task> = {
      'The delayed check': (own) => delayedCheck.run(own),
      Repair: (own) => repairer.run(own),
      'The watch on tables': (own) => watchTables(this.parts, own),
      ...flow.sideTasks,
    };
    const kept = Object.entries(tasks).map(([name, task]): Task => {
      return (own) => this.#side.keep(name, task, own);
    });
    await together(signal, kept);
  }

  async #sampleRate(signal: AbortSignal): Promise<never> {
    const { runtime, lanes } = this.parts;
    for (;;) {
      this.#rate.sample(runtime.nowMs(), lanes.writtenCount);
      await runtime.sleep(SAMPLE_EVERY_MS, signal);
    }
  }

  async #discoverRegularly(signal: AbortSignal): Promise<never> {
    const { runtime, discovery, retries, changeLog } = this.parts;
    for (;;) {
      this.#retentionMs = await retries.run(signal, () => changeLog.retentionMs());
      await runtime.sleep(DISCOVER_EVERY_MS, signal);
      if (discovery.head !== null) await retries.run(signal, () => discovery.run());
    }
  }

  /** Best effort: whatever is not written in time is read again at the next start. */
  async #drain(signal: AbortSignal): Promise<void> {
    const { lanes, checkpoints, runtime, groupMember } = this.parts;
    using timeout = new Scope(signal);
    runtime.sleep(DRAIN_MS, timeout.signal).then(
      () => timeout.abort(),
      () => {},
    );
    const finish = async () => {
      await lanes.empty(timeout.signal);
      await checkpoints.save();
      await groupMember?.commit(timeout.signal);
      await groupMember?.leave();
      await checkpoints.holdLease(false);
    };
    await abortable(finish(), timeout.signal).catch(() => {});
  }
}
