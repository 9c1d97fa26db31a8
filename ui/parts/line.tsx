import { Box, Text } from 'ink';
import type { ReactNode } from 'react';

const COLOURS = { good: 'green', busy: 'cyan', warning: 'yellow', bad: 'red' } as const;

/** A colour only ever repeats what a word says. */
export type Tone = keyof typeof COLOURS | 'plain';

/** Props for `Text`. Ink does not honour NO_COLOR by itself. */
export const paint = (tone: Tone) => (tone === 'plain' || process.env.NO_COLOR ? {} : { color: COLOURS[tone] });

/** One row of the screen, cut short where it does not fit. */
export function Line({ children }: { readonly children?: ReactNode }) {
  return (
    <Box height={1} flexShrink={0}>
      <Text wrap="truncate-end">{children}</Text>
    </Box>
  );
}

interface FieldProps {
  readonly label: string;
  readonly tone?: Tone;
  readonly children: ReactNode;
}

/** A label, and text that wraps beside it. */
export function Field({ label, tone = 'plain', children }: FieldProps) {
  return (
    <Box flexShrink={0}>
      <Box width={9} flexShrink={0}>
        <Text bold {...paint(tone)}>
          {label}
        </Text>
      </Box>
      <Box flexGrow={1} flexBasis={0}>
        <Text>{children}</Text>
      </Box>
    </Box>
  );
}
