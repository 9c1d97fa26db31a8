import { useMemo } from 'react';
import { latestEvents, pipelineHistory } from '../../../agent/control/api/history.ts';
import { formatCount, type PipelineStatus } from '../../../agent/control/api.ts';
import { copyKey } from '../../actions/clipboard.ts';
import { drillKey, pauseKey, reloadKey, resyncKey, sweepKey, toggleKeys } from '../../actions/pipeline.ts';
import { shadowKey } from '../../actions/stages.ts';
import { LEAST_CHART_HEIGHT } from '../../draw/chart.ts';
import { beside, type Column, GAP, nameWidth, rule, stretch, table } from '../../draw/layout.ts';
import { bold, dim, type Row, toned } from '../../draw/text.ts';
import { lagWords, onOff, stateWord } from '../../draw/words.ts';
import { useList } from '../../hooks/use-list.ts';
import { useQuery } from '../../hooks/use-query.ts';
import { Page } from '../../parts/page.tsx';
import { useLayer, useSession } from '../../session.ts';
import { eventTable } from '../events.tsx';
import { type Plot, plots } from './charts.ts';
import { activityRows, factRows, troubleRows } from './summary.ts';

/** Every line of a chart changes when it moves, which a slow link feels. */
const CHARTS_EVERY_MS = 5000;
const MOST_CHART_HEIGHT = 14;
const MOST_EVENTS = 20;
const SUMMARY_HEIGHT = 12;
const NO_HISTORY = { step_ms: 1000, lag_ms: [], changes_per_s: [] };

function breakerWords({ breakers }: PipelineStatus) {
  const open = breakers.filter(({ state }) => state !== 'closed').length;
  return open > 0 ? bold(`${open} open`, 'bad') : 'closed';
}

function columnsFor(pipelines: readonly PipelineStatus[], troubled: ReadonlySet<string>, width: number) {
  const isWide = width >= 110;
  const names = pipelines.map(({ name }) => `${name} !`);
  const dlqWidth = nameWidth(
    pipelines.map(({ dlq }) => formatCount(dlq.open)),
    5,
    11,
  );
  const columns: Column<PipelineStatus>[] = [
    {
      title: 'PIPELINE',
      width: nameWidth(names, 8, Math.min(Math.max(10, width - 61 - dlqWidth), 40)),
      cell: ({ name }) => [bold(troubled.has(name) ? '! ' : '', 'bad'), bold(name)],
    },
    { title: 'STATE', width: 9, cell: ({ state }) => stateWord(state) },
    { title: 'LAG', width: isWide ? 11 : 7, align: 'right', cell: ({ lag_ms }) => lagWords(lag_ms, !isWide) },
    {
      title: isWide ? 'CHANGES/S' : 'RATE/S',
      width: isWide ? 9 : 7,
      align: 'right',
      cell: (one) => formatCount(one.changes_per_s),
    },
    {
      title: 'DLQ',
      width: dlqWidth,
      align: 'right',
      cell: ({ dlq }) => toned(dlq.open > 0 ? 'warning' : 'plain', formatCount(dlq.open)),
    },
    { title: 'BREAKER', width: 7, cell: breakerWords },
    { title: 'STAGE', width: 6, cell: ({ stage }) => stateWord(stage) },
    { title: 'FORCESYNC', width: 9, cell: ({ force_sync }) => onOff(force_sync.on) },
  ];
  if (isWide)
    columns.push({
      title: 'REPAIR',
      width: 6,
      cell: ({ repair }) => (repair.braked.length > 0 ? bold('braked', 'bad') : onOff(repair.on)),
    });
  if (width >= 150) columns.push({ title: 'TARGET', cell: ({ target }) => dim(target) });
  return columns;
}

export function Overview() {
  const session = useSession();
  const { client, status, pipeline } = session;
  const { pipelines } = status;
  const { width, height } = useLayer();
  const listHeight = Math.min(
    pipelines.length,
    Math.max(3, Math.min(height - SUMMARY_HEIGHT - 1, Math.floor(height / 2))),
  );
  const list = useList(pipelines, ({ name }) => name, listHeight, [pipeline.name, session.selectPipeline]);
  const troubled = new Set(status.alerts.map((alert) => alert.pipeline));
  const { header, row } = table(columnsFor(pipelines, troubled, width), width);

  const alerts = status.alerts.filter((alert) => alert.pipeline === pipeline.name);
  const place = pipelines.length > listHeight ? `${list.index + 1} of ${pipelines.length}` : '';
  const top: Row[] = [
    header,
    ...list.shown.map((one) => row(one, one === pipeline ? 'here' : 'none')),
    ...(height - listHeight > SUMMARY_HEIGHT + 1 ? [[]] : []),
    rule(pipeline.name, width, [dim(place)]),
  ];
  const activity = activityRows(pipeline, width);
  top.push(...troubleRows(pipeline, alerts, width, Math.max(3, height - top.length - activity.length)), ...activity);

  // The charts come before the facts, and the facts before the events.
  const half = Math.floor((width - GAP) / 2);
  const all = factRows(pipeline);
  const facts = width >= 140 ? beside(all.slice(0, 4), half, all.slice(4)) : all;
  const room = height - top.length;
  const chartHeight =
    room > LEAST_CHART_HEIGHT ? Math.min(MOST_CHART_HEIGHT, room - 1, Math.max(9, room - facts.length - 2)) : 0;
  const factsShown = facts.slice(0, Math.max(0, room - (chartHeight && chartHeight + 1)));
  const eventHeight = room - chartHeight - facts.length - 4;

  const history = useQuery(pipeline.name, (signal) => pipelineHistory(client, pipeline.name, signal), {
    everyMs: CHARTS_EVERY_MS,
  }).data;
  const { lag, rate } = useMemo(() => plots(history ?? NO_HISTORY, half, chartHeight), [history, half, chartHeight]);
  const framed = (title: string, now: string, { unit, rows }: Plot) => [
    rule(`${title}, ${unit}`, half, [dim('now '), bold(now)]),
    ...rows,
  ];
  const charts = beside(
    framed('Lag', lagWords(pipeline.lag_ms), lag),
    half,
    framed('Changes', formatCount(pipeline.changes_per_s), rate),
  );

  const events =
    useQuery(eventHeight > 1 ? 'events' : null, (signal) => latestEvents(client, MOST_EVENTS, signal)).data ?? [];
  const eventRows = events.slice(0, eventHeight).map((event) => eventTable(events, width).row(event));

  const stages = [...new Set(pipeline.tables.map(({ stage }) => stage))];
  const { forceSync, repair, approve } = toggleKeys(session);
  const mixed = { hint: 'shadow', why: 'Its tables are in different stages. Choose a wave in Cutover.', run() {} };
  return (
    <Page
      rows={[
        ...top,
        ...factsShown,
        ...(room > facts.length + chartHeight + 1 ? [[]] : []),
        ...(chartHeight > 0 ? stretch(charts, chartHeight + 1) : []),
        ...(eventHeight > 1 ? [[], rule('Latest events', width), ...eventRows] : []),
      ]}
      keys={{
        ...list.keys,
        open: { hint: 'open', run: () => session.showView('Pipeline') },
        pause: pauseKey(session),
        approve,
        sweep: sweepKey(session, null),
        resync: resyncKey(session, null),
        drill: drillKey(session),
        forceSync,
        shadow: stages.length > 1 ? mixed : shadowKey(session, { stages }),
        repair,
        reload: reloadKey(session),
        copy: copyKey(session, alerts[0] ? `${alerts[0].message} ${alerts[0].next}` : pipeline.name),
      }}
    />
  );
}
