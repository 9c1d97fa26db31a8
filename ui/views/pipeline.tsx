import {
  type Alert,
  type BreakerStatus,
  formatBytes,
  formatCount,
  formatDuration,
  type PipelineStatus,
  plural,
  type ShardStatus,
  type TableStatus,
} from '../../agent/control/api.ts';
import { copyKey } from '../actions/clipboard.ts';
import { drillKey, pauseKey, resyncKey, sweepKey, turnKey } from '../actions/pipeline.ts';
import { type Column, type Cursor, field, labelled, nameWidth, rule, stretch, table } from '../draw/layout.ts';
import { bold, dim, type Row, toned } from '../draw/text.ts';
import { lagWords, matches, problemRows, roughly, stateWord } from '../draw/words.ts';
import { useFilter } from '../hooks/use-filter.ts';
import { useList } from '../hooks/use-list.ts';
import { type Body, Notice } from '../parts/dialog.tsx';
import { Page } from '../parts/page.tsx';
import { useLayer, useSession } from '../session.ts';
import { activityRows, checkRow, topicRow } from './overview/summary.ts';

const HAVE_OWN_ROWS = ['shard_down', 'breaker_open'];

/** A kind of part that a pipeline has. Each is one section of the list. */
interface Section<Item> {
  readonly kind: string;
  readonly items: readonly Item[];
  readonly name: (item: Item) => string;
  /** What the filter looks through, besides the name. */
  readonly words: (item: Item) => string;
  readonly columns: readonly Column<Item>[];
  readonly details: (item: Item, width: number) => Row[];
}

interface Line {
  readonly part: { readonly kind: string; readonly name: string; readonly details: Body } | null;
  draw(cursor: Cursor): Row;
}

function linesOf<Item>(
  { kind, items, name, words, columns, details }: Section<Item>,
  filter: string,
  width: number,
): Line[] {
  const { header, row } = table(columns, width);
  const lines = items
    .filter((item) => filter === '' || matches(filter, `${kind} ${name(item)} ${words(item)}`))
    .map((item) => ({
      part: { kind, name: name(item), details: (room: number) => details(item, room) },
      draw: (cursor: Cursor) => row(item, cursor),
    }));
  return lines.length > 0 ? [{ part: null, draw: () => header }, ...lines] : [];
}

const problemsOf = (items: readonly Alert[]): Section<Alert> => ({
  kind: 'Problem',
  items,
  name: (alert) => `${items.indexOf(alert) + 1}`,
  words: ({ message }) => message,
  columns: [{ title: 'PROBLEM', cell: ({ message }) => toned('bad', message) }],
  details: problemRows,
});

const shardsOf = (items: readonly ShardStatus[], first: number): Section<ShardStatus> => ({
  kind: 'Shard',
  items,
  name: ({ index }) => `${index}`,
  words: ({ target, state }) => `${target} ${state}`,
  columns: [
    { title: 'SHARD', width: first, cell: ({ index, target }) => `${index} ${brief(target, first - 2)}` },
    { title: 'STATE', width: 11, cell: ({ state }) => stateWord(state) },
    { title: 'LAG', width: 7, cell: ({ lag_ms }) => lagWords(lag_ms, true) },
    { title: 'RATE/S', width: 7, cell: ({ changes_per_s }) => formatCount(changes_per_s) },
    { title: 'PROBLEM', cell: ({ problem }) => toned('bad', problem?.message ?? '') },
  ],
  details: ({ target, state, problem }, width) => [
    ...field('Target', target, width),
    ...field('State', state, width),
    ...(problem ? problemRows(problem, width) : []),
  ],
});

/** An address's end names its database. */
const brief = (address: string, width: number) =>
  address.length <= width ? address : address.slice(address.lastIndexOf('/') + 1);
const probeWords = ({ next_probe_ms }: BreakerStatus) =>
  next_probe_ms === null ? '-' : `in ${roughly(next_probe_ms)}`;

const breakersOf = (items: readonly BreakerStatus[], first: number): Section<BreakerStatus> => ({
  kind: 'Breaker',
  items,
  name: ({ side, database }) => `${side} ${database}`,
  words: ({ state }) => state,
  columns: [
    { title: 'BREAKER', width: first, cell: ({ side, database }) => `${side} ${brief(database, first - 8)}` },
    {
      title: 'STATE',
      width: 11,
      cell: ({ state }) => toned(state === 'closed' ? 'good' : 'bad', state.replace('_', ' ')),
    },
    { title: 'ERRORS', width: 7, cell: ({ errors }) => formatCount(errors) },
    { title: 'PROBE', width: 7, cell: probeWords },
    { title: 'LAST ERROR', cell: ({ last_error }) => last_error ?? '' },
  ],
  details: (breaker, width) => [
    ...field('State', `${breaker.state.replace('_', ' ')}, ${plural(breaker.errors, 'error')} in a row`, width),
    ...field('Probe', probeWords(breaker), width),
    ...field('Error', breaker.last_error ?? 'none', width),
  ],
});

/** Where room is short, breakers with nothing to tell share a line. */
const quietBreakersOf = (breakers: readonly BreakerStatus[], first: number): Section<string> => ({
  kind: 'Breakers',
  items: [`all ${breakers.length}`],
  name: (all) => all,
  words: () => 'closed',
  columns: [
    { title: 'BREAKER', width: first, cell: (all) => all },
    { title: 'STATE', cell: () => toned('good', 'closed') },
  ],
  details: (_, width) => breakers.flatMap(({ side, database }) => field(side, `${database}: closed`, width)),
});

const STAGE_COLUMNS: readonly Column<TableStatus>[] = [
  { title: 'STAGE', width: 7, cell: ({ stage }) => stateWord(stage) },
  { title: 'WAVE', width: 7, cell: ({ wave }) => `${wave}` },
];

/** A topic has neither stages nor columns of its own. */
const tablesOf = (items: readonly TableStatus[], first: number, isTopic: boolean): Section<TableStatus> => ({
  kind: 'Table',
  items,
  name: ({ name }) => name,
  words: ({ state, stage, drift }) => `${state} ${stage}${drift.length > 0 ? ' drift' : ''}`,
  columns: [
    { title: 'TABLE', width: first, cell: ({ name }) => name },
    { title: 'STATE', width: 11, cell: ({ state }) => stateWord(state) },
    ...(isTopic ? [] : STAGE_COLUMNS),
    {
      title: isTopic ? 'PROBLEM' : 'SCHEMA DRIFT',
      cell: ({ problem, drift }) => (problem ? toned('bad', problem.message) : toned('warning', drift.join(' '))),
    },
  ],
  details: ({ state, stage, wave, problem, drift }, width) => [
    ...field('State', isTopic ? state : `${state}, in stage ${stage}, wave ${wave}`, width),
    ...(problem ? problemRows(problem, width) : []),
    ...(drift.length > 0 || isTopic ? drift : ['none']).flatMap((sentence) => field('Drift', sentence, width)),
  ],
});

function flowRows(pipeline: PipelineStatus, isTall: boolean): Row[] {
  const { lag_by_stage, batch_cap, queued_bytes, changes_total, position, source, publishing } = pipeline;
  const percentile = (label: string, which: 'p50_ms' | 'p99_ms') =>
    labelled(
      label,
      Object.entries(lag_by_stage).flatMap(([step, times]) => [
        dim(`${step} `),
        formatDuration(times[which]).padEnd(12),
      ]),
    );
  const batches = `up to ${plural(batch_cap, 'row')}, ${formatBytes(queued_bytes)} queued, ${formatCount(changes_total)} applied`;
  // Zeros would read as no lag at all.
  const isMeasured = Object.values(lag_by_stage).some(({ p99_ms }) => p99_ms > 0);
  const rows = [
    ...(isMeasured
      ? [percentile('Lag p50', 'p50_ms'), percentile('Lag p99', 'p99_ms')]
      : [labelled('Lag p50', [dim('no recent change was timed')]), labelled('Lag p99', [dim('-')])]),
    publishing ? topicRow(publishing) : labelled('Batch', [batch_cap > 0 ? batches : dim('-')]),
  ];
  return isTall
    ? [...rows, checkRow(pipeline), labelled('Source', [source]), labelled('Position', [position ?? 'none yet'])]
    : rows;
}

export function Pipeline() {
  const session = useSession();
  const { pipeline, status } = session;
  const { width, height } = useLayer();
  const filter = useFilter();
  const isTall = height >= 26;
  const top = [
    rule(pipeline.name, width, [
      ...filter.words,
      stateWord(pipeline.state),
      dim('  lag '),
      bold(lagWords(pipeline.lag_ms)),
    ]),
    ...flowRows(pipeline, isTall),
    ...activityRows(pipeline, width),
  ];
  const first = nameWidth(
    pipeline.tables.map(({ name }) => name),
    width < 120 ? 18 : 44,
    Math.max(18, Math.floor(width * 0.37)),
  );
  const { breakers } = pipeline;
  const alerts = status.alerts.filter(
    (alert) => alert.pipeline === pipeline.name && !HAVE_OWN_ROWS.includes(alert.code),
  );
  const isQuiet = breakers.every(({ state, last_error }) => state === 'closed' && last_error === null);
  const sections = [
    linesOf(problemsOf(alerts), filter.text, width),
    linesOf(shardsOf(pipeline.shards, first), filter.text, width),
    isQuiet && !isTall && breakers.length > 2
      ? linesOf(quietBreakersOf(breakers, first), filter.text, width)
      : linesOf(breakersOf(breakers, first), filter.text, width),
    linesOf(tablesOf(pipeline.tables, first, pipeline.publishing !== undefined), filter.text, width),
  ];
  const lines = sections.flatMap((some) =>
    isTall && some.length > 0 ? [{ part: null, draw: () => [] }, ...some] : some,
  );
  const listHeight = height - top.length - 1;
  const { selected, shown, keys } = useList(lines, ({ part }) => part && `${part.kind} ${part.name}`, listHeight);
  const below = lines.slice(lines.indexOf(shown.at(-1) as Line) + 1).filter(({ part }) => part).length;
  const part = selected?.part;
  const tableName = part?.kind === 'Table' ? part.name : null;
  const drawn = shown.map((line) => line.draw(line === selected ? 'here' : 'none'));
  return (
    <Page
      rows={[
        ...top,
        ...stretch(lines.length > 0 ? drawn : [[dim('Nothing matches.')]], listHeight),
        [dim(below > 0 ? `  ↓ ${formatCount(below)} more` : '')],
      ]}
      keys={{
        ...keys,
        open: {
          hint: 'open',
          run: () => part && session.showDialog(<Notice title={`${part.kind} ${part.name}`} body={part.details} />),
        },
        turn: turnKey(session),
        back: { run: () => session.showView('Overview') },
        ...filter.keys,
        pause: pauseKey(session),
        sweep: sweepKey(session, tableName),
        resync: resyncKey(session, tableName),
        drill: drillKey(session),
        copy: copyKey(session, part?.name),
      }}
      filter={filter}
    />
  );
}
