import {
  type Alert,
  formatBytes,
  formatCount,
  formatDuration,
  type PipelineStatus,
  plural,
} from '../../../agent/control/api.ts';
import { syncEvidence } from '../../actions/pipeline.ts';
import { field, labelled } from '../../draw/layout.ts';
import { dim, type Row } from '../../draw/text.ts';
import { ago, progressWords, roughly, toggleWords } from '../../draw/words.ts';

/** Why it needs a person. Where room is short the end of the problem goes, and the next step stays. */
export function troubleRows(pipeline: PipelineStatus, alerts: readonly Alert[], width: number, height: number): Row[] {
  const [first = pipeline.problem, ...others] = alerts;
  if (!first) return [];
  const next = field('Next', first.next, width, 'warning', Math.max(1, height - 2));
  const cause = field('Problem', first.message, width, 'bad', Math.max(1, height - next.length));
  const room = Math.min(3, height - cause.length - next.length);
  const also = others.slice(0, Math.max(0, room)).map(({ message }, at, { length }) => {
    const more = at === length - 1 && others.length > length ? `(${others.length - length} more in Pipeline) ` : '';
    return labelled(at === 0 ? 'Also' : '', [dim(more), message], 'warning');
  });
  return [...cause, ...next, ...also];
}

/** What it is busy with. */
export function activityRows(
  { snapshot, sweep, large_transaction: large, drills }: PipelineStatus,
  width: number,
): Row[] {
  const rows = drills.map(({ side, left_ms }) =>
    labelled('Drill', [`The ${side} is cut off on purpose for ${roughly(left_ms)} more.`], 'warning'),
  );
  if (snapshot) rows.push(labelled('Copy', progressWords(snapshot, width), 'busy'));
  if (sweep.running) {
    const { differences, table } = sweep.running;
    rows.push(
      labelled(
        'Sweep',
        [...progressWords(sweep.running, width), dim(`, ${formatCount(differences)} differ, at ${table}`)],
        'busy',
      ),
    );
  }
  if (large) {
    const total = large.total_bytes === null ? 'so far' : `of ${formatBytes(large.total_bytes)}`;
    rows.push(labelled('Applying', [`a large transaction: ${formatBytes(large.done_bytes)} ${total}`], 'busy'));
  }
  return rows;
}

export function checkRow({ checks }: PipelineStatus): Row {
  if (!checks.enabled) return labelled('Checks', ['off']);
  const { matched, mismatched, inconclusive, unverified, delay_ms, behind_ms } = checks;
  const counts = Object.entries({ matched, mismatched, inconclusive, unverified })
    .filter(([, count], at) => at < 2 || count > 0)
    .map(([word, count]) => `${formatCount(count)} ${word}`);
  const late = behind_ms >= 2000 ? `, ${roughly(behind_ms)} late` : '';
  return labelled('Checks', [counts.join(', '), dim(`; delay ${formatDuration(delay_ms)}${late}`)]);
}

/** The most telling first, since a small screen shows only some. */
export function factRows(pipeline: PipelineStatus): Row[] {
  const { source, target, sweep, repair, force_sync, dlq, log_left_ms, tables } = pipeline;
  const { last } = sweep;
  const states = [...Map.groupBy(tables, ({ state }) => state)].map(([state, { length }]) => `${length} ${state}`);
  const drifting = tables.filter(({ drift }) => drift.length > 0).length;
  return [
    checkRow(pipeline),
    labelled('Swept', [
      last
        ? `${plural(last.differences, 'difference')} in ${plural(last.rows, 'row')}, ${ago(last.ended_ms)}`
        : 'not yet',
    ]),
    labelled('Tables', [states.join(', ') || 'none yet', drifting > 0 ? `; columns differ in ${drifting}` : '']),
    labelled('DLQ', [
      dlq.open === 0 ? 'empty' : `${plural(dlq.open, 'row')}, the oldest for ${roughly(dlq.oldest_age_ms ?? 0)}`,
    ]),
    labelled('Repair', [...toggleWords(repair), `, ${plural(repair.repaired, 'row')} repaired`]),
    labelled('forceSync', [...toggleWords(force_sync), `, ${syncEvidence(force_sync)}`]),
    labelled('Source', [source]),
    labelled('Target', [target]),
    ...(log_left_ms === null ? [] : [labelled('Log', [`kept by the source for another ${roughly(log_left_ms)}`])]),
  ];
}
