import { Box, Text } from 'ink';
import { visible } from '../../agent/control/api.ts';
import { paint, type Tone } from './line.tsx';

export interface Column<Row> {
  readonly title: string;
  /** In cells. */
  readonly width: number;
  readonly align?: 'right';
  text(row: Row): string;
  tone?(row: Row): Tone;
}

interface TableProps<Row> {
  readonly columns: readonly Column<Row>[];
  readonly rows: readonly Row[];
  readonly idOf: (row: Row) => string;
  readonly selectedIndex: number;
  /** Rows on a page, under the titles. */
  readonly pageSize: number;
}

/** Draws only the page that holds the selection, so rows hold still as it moves and long lists cost nothing. */
export function Table<Row>({ columns, rows, idOf, selectedIndex, pageSize }: TableProps<Row>) {
  const first = selectedIndex - (selectedIndex % pageSize);
  const line = (key: string, row: Row | null, isSelected: boolean) => (
    <Box key={key} height={1} flexShrink={0} columnGap={2}>
      <Box marginRight={-1} flexShrink={0}>
        <Text bold>{isSelected ? '>' : ' '}</Text>
      </Box>
      {columns.map(({ title, width, align, text, tone }) => (
        <Box key={title} width={width} flexShrink={0} justifyContent={align ? 'flex-end' : 'flex-start'}>
          <Text wrap="truncate-end" bold={isSelected} dimColor={!row} {...paint((row && tone?.(row)) ?? 'plain')}>
            {row ? visible(text(row)) : title}
          </Text>
        </Box>
      ))}
    </Box>
  );
  return (
    <Box flexDirection="column" height={pageSize + 1} flexShrink={0}>
      {line('titles', null, false)}
      {rows.slice(first, first + pageSize).map((row, n) => line(`row ${idOf(row)}`, row, first + n === selectedIndex))}
    </Box>
  );
}
