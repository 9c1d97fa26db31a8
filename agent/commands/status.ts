import type { AgentStatus, Alert, CopyProgress, PipelineState, PipelineStatus } from '../control/api.ts';
import { formatBytes, formatCount, formatDuration, plural } from '../text/quantities.ts';
import type { Page, Tone } from '../text/terminal.ts';
import { attach } from './attach.ts';
import { EXIT, type Exit, type GlobalOptions, report } from './command.ts';

const STATE_TONES: Readonly<Record<PipelineState, Tone>> = {
  starting: 'cyan',
  copying: 'cyan',
  streaming: 'green',
  paused: 'yellow',
  retrying: 'yellow',
  stopped: 'red',
};
/** Of each kind of line that a pipeline can have many of. */
const MAX_LISTED = 10;
const BAR_CELLS = 20;

export async function status(options: GlobalOptions & { readonly check?: boolean }): Promise<Exit> {
  const found = await (await attach(options)).status();
  await report(options, found, (page) => renderStatus(found, page));
  return options.check && found.alerts.length > 0 ? EXIT.no : EXIT.fine;
}

export function renderStatus(
  { version, pid, uptime_ms, config, alerts, pipelines }: AgentStatus,
  page: Page,
): string[] {
  const troubled = new Set(alerts.map(({ pipeline }) => pipeline)).size;
  const verdict =
    troubled === 0
      ? page.paint('green', 'Nothing needs a person.')
      : page.paint('red', `${plural(troubled, 'pipeline needs', 'pipelines need')} a person.`);
  return [
    verdict,
    ...pipelines.flatMap((pipeline) => {
      const own = alerts.filter((alert) => alert.pipeline === pipeline.name);
      return ['', ...renderPipeline(pipeline, own, page)];
    }),
    '',
    page.paint('dim', `Tandem ${version}, pid ${pid}, up ${formatDuration(uptime_ms)}`),
    page.paint('dim', config),
  ];
}

function renderPipeline(pipeline: PipelineStatus, alerts: readonly Alert[], page: Page): string[] {
  const {
    name,
    state,
    problem,
    lag_ms,
    snapshot,
    large_transaction: large,
    dlq,
    tables,
    position,
    log_left_ms,
  } = pipeline;
  const heading = [
    page.paint('bold', name),
    page.paint(STATE_TONES[state], state),
    ...(lag_ms === null ? [] : [`lag ${formatDuration(lag_ms)}`]),
    `${formatCount(pipeline.changes_per_s)} changes/s`,
  ];
  const lines = [heading.join('   ')];
  const row = (label: string, text: string, tone?: Tone) =>
    lines.push(page.paragraph(`  ${label.padEnd(10)}`, text, tone));
  const more = (count: number) => count > MAX_LISTED && row('', `and ${count - MAX_LISTED} more; see --json`);

  const problems = problem && !alerts.some(({ code }) => code === problem.code) ? [problem, ...alerts] : alerts;
  for (const { message, next } of problems.slice(0, MAX_LISTED)) {
    row('Problem', message, 'red');
    row('Next', next, 'yellow');
  }
  more(problems.length);
  if (state === 'paused') row('Waiting', `An operator paused it. \`tandem resume ${name}\` carries on.`, 'yellow');
  if (state === 'starting' && !problem) row('Waiting', 'It is connecting to both servers and checking them.');
  if (snapshot) {
    row('Copying', copyBar(snapshot));
    const rows = `${formatCount(snapshot.rows_done)} of about ${plural(snapshot.rows_total, 'row')}`;
    row('', `${rows}, ${snapshot.tables_done} of ${plural(snapshot.tables_total, 'table')}`);
  }
  if (large) {
    const total = large.total_bytes === null ? 'so far' : `of ${formatBytes(large.total_bytes)}`;
    row('Working', `on a large transaction: ${formatBytes(large.done_bytes)} ${total}`);
  }
  row('Source', pipeline.source);
  row('Target', pipeline.target);
  const byState = [...Map.groupBy(tables, (table) => table.state)];
  if (tables.length > 0)
    row('Tables', byState.map(([doing, some]) => `${formatCount(some.length)} ${doing}`).join(', '));
  const drift = tables.flatMap((table) => table.drift.map((sentence) => `${table.name}: ${sentence}`));
  for (const [at, sentence] of drift.slice(0, MAX_LISTED).entries()) row(at === 0 ? 'Drift' : '', sentence, 'yellow');
  more(drift.length);
  const queued = pipeline.queued_bytes > 0 ? `, ${formatBytes(pipeline.queued_bytes)} queued` : '';
  row('Applied', `${plural(pipeline.changes_total, 'change')} since the agent started${queued}`);
  if (position !== null) row('Position', position);
  if (log_left_ms !== null)
    row('Binlog', `${formatDuration(Math.max(0, log_left_ms))} left before the source may purge it`);
  if (dlq.open === 0) row('DLQ', 'empty');
  else row('DLQ', `${plural(dlq.open, 'row')}, the oldest for ${formatDuration(dlq.oldest_age_ms ?? 0)}`, 'yellow');
  return lines;
}

function copyBar({ rows_done, rows_total, eta_ms }: CopyProgress): string {
  // The total is an estimate, so a copy that is still running never shows as complete.
  const share = Math.min(0.99, rows_done / Math.max(1, rows_total));
  const bar = '#'.repeat(Math.floor(share * BAR_CELLS)).padEnd(BAR_CELLS, '-');
  return `[${bar}] ${Math.floor(share * 100)}%${eta_ms === null ? '' : `, about ${formatDuration(eta_ms)} left`}`;
}
