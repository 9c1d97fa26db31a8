import { styleText } from 'node:util';
import { Box, Text } from 'ink';
import { memo } from 'react';
import { fit, type Row, type Span } from '../draw/text.ts';

const STYLES = { plain: null, dim: 'dim', good: 'green', busy: 'cyan', warning: 'yellow', bad: 'red' } as const;

/** Ink does not honour NO_COLOR by itself. */
function paint({ text, tone = 'plain', bold, inverse }: Span): string {
  const colour = tone === 'dim' || !process.env.NO_COLOR ? STYLES[tone] : null;
  const styles = ([colour, bold && 'bold', inverse && 'inverse'] as const).filter((style) => !!style);
  return text === '' || styles.length === 0 ? text : styleText(styles, text, { validateStream: false });
}

const Line = memo(({ text }: { readonly text: string }) => (
  <Box height={1} flexShrink={0}>
    <Text wrap="truncate-end">{text}</Text>
  </Box>
));

interface RowsProps {
  readonly rows: readonly Row[];
  readonly top: number;
  readonly width: number;
  /** Its blanks cover what is under them. */
  readonly isOpaque?: boolean;
}

/** The only way onto the screen, so no data can reach the terminal as a command. */
export function Rows({ rows, top, width, isOpaque }: RowsProps) {
  const lines = rows.map((row) => fit(row, width).map(paint).join(''));
  return (
    <Box position="absolute" marginTop={top} width={width} flexDirection="column">
      {lines.map((line, at) => (
        <Line key={at} text={isOpaque ? line : line.trimEnd()} />
      ))}
    </Box>
  );
}
