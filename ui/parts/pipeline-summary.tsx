import { Box, Text } from 'ink';
import {
  type CopyProgress,
  formatBytes,
  formatCount,
  formatDuration,
  type PipelineStatus,
  type Problem,
  visible,
} from '../../agent/control/api.ts';
import { Field, Line, paint } from './line.tsx';

const BAR_WIDTH = 30;

/** The total is an estimate, so only the last table's end makes it whole. */
export function copiedShare({ rows_done, rows_total, tables_done, tables_total }: CopyProgress): number {
  return tables_done >= tables_total ? 1 : Math.min(0.99, rows_done / Math.max(1, rows_total));
}

function Copy({ progress }: { readonly progress: CopyProgress }) {
  const { rows_done, rows_total, tables_done, tables_total, eta_ms } = progress;
  const share = copiedShare(progress);
  const filled = Math.floor(share * BAR_WIDTH);
  return (
    <Field label="Copy">
      <Text {...paint('busy')}>{'█'.repeat(filled)}</Text>
      <Text dimColor>{'░'.repeat(BAR_WIDTH - filled)}</Text>
      {` ${Math.floor(share * 100)}%${eta_ms === null ? '' : `, about ${formatDuration(eta_ms)} left`}\n`}
      {`${formatCount(rows_done)} of about ${formatCount(Math.max(rows_done, rows_total))} rows, `}
      {`${formatCount(tables_done)} of ${formatCount(tables_total)} tables`}
    </Field>
  );
}

function describeTables({ tables }: PipelineStatus): string {
  const counts = [...Map.groupBy(tables, ({ state }) => state)].map(([state, { length }]) => `${length} ${state}`);
  const drifting = tables.filter(({ drift }) => drift.length > 0).length;
  return counts.join(', ') + (drifting > 0 ? `; columns differ in ${drifting}` : '');
}

function Facts({ pipeline }: { readonly pipeline: PipelineStatus }) {
  const { source, target, snapshot, large_transaction: large, dlq, tables, changes_total, log_left_ms } = pipeline;
  return (
    <>
      {snapshot && <Copy progress={snapshot} />}
      {large && (
        <Field label="Applying">
          a large transaction: {formatBytes(large.done_bytes)}
          {large.total_bytes !== null && ` of ${formatBytes(large.total_bytes)}`}
        </Field>
      )}
      {dlq.open > 0 && (
        <Field label="DLQ" tone="warning">
          {formatCount(dlq.open)} parked
          {dlq.oldest_age_ms !== null && `, the oldest for ${formatDuration(dlq.oldest_age_ms)}`}; see `tandem dlq list`
        </Field>
      )}
      <Field label="Source">{visible(source)}</Field>
      <Field label="Target">{visible(target)}</Field>
      {tables.length > 0 && <Field label="Tables">{describeTables(pipeline)}</Field>}
      <Field label="Changes">{formatCount(changes_total)} since the agent started</Field>
      {log_left_ms !== null && <Field label="Log">kept by the source for another {formatDuration(log_left_ms)}</Field>}
    </>
  );
}

interface SummaryProps {
  readonly pipeline: PipelineStatus;
  readonly alerts: readonly Problem[];
  /** Its place in a list that is too long for the screen. */
  readonly place: string | null;
  readonly height: number;
}

/** Where room is short the facts go first, then the end of the problem. The next step stays. */
export function PipelineSummary({ pipeline, alerts, place, height }: SummaryProps) {
  const problem = alerts[0] ?? pipeline.problem;
  const others = alerts.length - 1;
  const title = `${visible(pipeline.name)}${place ? ` (${place})` : ''}`;
  return (
    <Box flexDirection="column" height={height} flexShrink={0} overflow="hidden">
      <Box height={1} flexShrink={0} columnGap={1}>
        <Text wrap="truncate-end">
          <Text dimColor>── </Text>
          <Text bold>{title}</Text>
        </Text>
        <Box
          flexGrow={1}
          borderStyle="single"
          borderDimColor
          borderBottom={false}
          borderLeft={false}
          borderRight={false}
        />
      </Box>
      {problem && (
        <>
          <Box flexDirection="column" minHeight={1} overflow="hidden">
            <Field label="Problem" tone="bad">
              {visible(problem.message)}
            </Field>
          </Box>
          <Field label="Next" tone="bad">
            {visible(problem.next)}
          </Field>
          {others > 0 && <Line>{`${others} more; see \`tandem status\``}</Line>}
        </>
      )}
      <Box flexDirection="column" flexGrow={1} flexBasis={0} overflow="hidden">
        {problem && <Line />}
        <Facts pipeline={pipeline} />
      </Box>
    </Box>
  );
}
