import type { CheckStatus, ConsumerReport, GroupMove, MoveVerdict } from '../../../agent/control/api/parity.ts';
import { formatCount, plural } from '../../../agent/control/api.ts';
import { nameWidth, rule, table } from '../../draw/layout.ts';
import { dim, type Row, type Span, type Tone, toned } from '../../draw/text.ts';
import { clock, problemRows } from '../../draw/words.ts';
import type { Answer } from '../../hooks/use-query.ts';
import { indented, spaced } from './parity-rows.ts';

const VERDICT_TONES: Readonly<Record<MoveVerdict, Tone>> = {
  active_on_both: 'bad',
  would_miss: 'bad',
  not_synced: 'warning',
  unknown: 'warning',
  would_repeat: 'warning',
  running: 'busy',
  moved: 'good',
  safe: 'good',
};

export const groupsState = ({ consumers }: CheckStatus): Span =>
  consumers?.problem ? toned('warning', 'retrying') : toned('good', 'watching');

export function groupsSummary({ consumers }: CheckStatus): Span {
  const onBoth = consumers?.active_on_both ?? [];
  if (onBoth.length > 0) return toned('bad', `on both clusters: ${onBoth.join(', ')}`);
  return toned('plain', consumers?.problem?.message ?? 'none is on both clusters');
}

const countOf = (count: number | null) => (count === null ? dim('-') : formatCount(count));

function activeOn({ active_on_old, active_on_new }: GroupMove): string {
  if (active_on_old) return active_on_new ? 'both' : 'old';
  return active_on_new ? 'new' : '-';
}

export function groupRows(
  name: string,
  { data, problem }: Answer<ConsumerReport>,
  width: number,
  inFull: boolean,
): Row[] {
  const remark = data ? [dim(`${plural(data.groups.length, 'group')}, as of ${clock(data.taken_ms)}`)] : [];
  const top = [
    rule(`${name}: if each group moved now`, width, remark),
    ...(problem ? problemRows(problem, width) : []),
  ];
  if (!data) return problem ? top : [...top, [dim('Reading both clusters…')]];
  if (data.groups.length === 0) return [...top, [dim('No group has offsets for the old topic.')]];
  const names = data.groups.map(({ group }) => group);
  const { header, row } = table<GroupMove>(
    [
      { title: 'GROUP', width: nameWidth(names, 12, width - 54), cell: ({ group }) => group },
      { title: 'VERDICT', width: 14, cell: ({ verdict }) => toned(VERDICT_TONES[verdict], spaced(verdict)) },
      { title: 'AGAIN', width: 9, align: 'right', cell: ({ again }) => countOf(again) },
      { title: 'MISS', width: 9, align: 'right', cell: ({ miss }) => countOf(miss) },
      { title: 'RUNS ON', width: 7, cell: activeOn },
    ],
    width,
  );
  return [
    ...top,
    header,
    ...data.groups.flatMap((move) => [row(move), ...(inFull ? indented(move.advice, width) : [])]),
  ];
}
