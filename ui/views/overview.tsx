import { Box, Text } from 'ink';
import { useState } from 'react';
import { formatCount, formatDuration, type PipelineState, type PipelineStatus } from '../../agent/control/api.ts';
import { useKeys } from '../keys.ts';
import type { Tone } from '../parts/line.tsx';
import { copiedShare, PipelineSummary } from '../parts/pipeline-summary.tsx';
import { type Column, Table } from '../parts/table.tsx';
import type { View, ViewProps } from './view.ts';

const STATE_TONES: Record<PipelineState, Tone> = {
  starting: 'busy',
  copying: 'busy',
  streaming: 'good',
  paused: 'warning',
  retrying: 'warning',
  stopped: 'bad',
};

const FIGURES: readonly Column<PipelineStatus>[] = [
  { title: 'STATE', width: 9, text: ({ state }) => state, tone: ({ state }) => STATE_TONES[state] },
  { title: 'LAG', width: 11, align: 'right', text: ({ lag_ms }) => (lag_ms === null ? '-' : formatDuration(lag_ms)) },
  { title: 'CHANGES/S', width: 10, align: 'right', text: ({ changes_per_s }) => formatCount(changes_per_s) },
  {
    title: 'DLQ',
    width: 10,
    align: 'right',
    text: ({ dlq }) => formatCount(dlq.open),
    tone: ({ dlq }) => (dlq.open > 0 ? 'warning' : 'plain'),
  },
  {
    title: 'COPY',
    width: 4,
    align: 'right',
    text: ({ snapshot }) => (snapshot ? `${Math.floor(copiedShare(snapshot) * 100)}%` : '-'),
  },
];

/** The marker, and each figure with its gap. */
const FIGURES_WIDTH = FIGURES.reduce((sum, { width }) => sum + width + 2, 2);
const MAX_NAME_WIDTH = 40;
const SUMMARY_HEIGHT = 11;

function columnsFor(width: number, isStale: boolean): Column<PipelineStatus>[] {
  const nameWidth = Math.min(width - FIGURES_WIDTH, MAX_NAME_WIDTH);
  const figures = isStale ? FIGURES.map((column) => ({ ...column, tone: (): Tone => 'plain' })) : FIGURES;
  return [{ title: 'PIPELINE', width: nameWidth, text: ({ name }) => name }, ...figures];
}

function Overview({ status: { pipelines, alerts }, isStale, isActive, width, height }: ViewProps) {
  // It opens on what needs a person.
  const [selectedName, select] = useState(alerts[0]?.pipeline ?? pipelines[0]?.name);
  const indexOf = (wanted?: string) =>
    Math.max(
      0,
      pipelines.findIndex(({ name }) => name === wanted),
    );
  const move = (step: number) => () =>
    select((name) => pipelines[Math.max(0, Math.min(pipelines.length - 1, indexOf(name) + step))]?.name);
  useKeys({ down: move(1), up: move(-1), first: move(-Infinity), last: move(Infinity) }, isActive);

  const index = indexOf(selectedName);
  const selected = pipelines[index];
  if (!selected) return <Text>The config has no pipelines. Add one, then run `tandem reload`.</Text>;
  const pageSize = Math.min(pipelines.length, Math.max(2, height - SUMMARY_HEIGHT - 2));
  return (
    <Box flexDirection="column" height={height} rowGap={1}>
      <Table
        columns={columnsFor(width, isStale)}
        rows={pipelines}
        idOf={({ name }) => name}
        selectedIndex={index}
        pageSize={pageSize}
      />
      <PipelineSummary
        pipeline={selected}
        alerts={alerts.filter(({ pipeline }) => pipeline === selected.name)}
        place={pipelines.length > pageSize ? `${index + 1} of ${pipelines.length}` : null}
        height={height - pageSize - 2}
      />
    </Box>
  );
}

export const overview: View = { Body: Overview, hints: [['↑↓', 'select']] };
