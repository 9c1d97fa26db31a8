import type { ReactNode } from 'react';
import { Cutover } from './cutover.tsx';
import { Dlq } from './dlq/dlq.tsx';
import { Events } from './events.tsx';
import { Overview } from './overview/overview.tsx';
import { Pipeline } from './pipeline.tsx';

interface View {
  readonly title: string;
  /** Reads `useSession` and `useLayer`, and returns a `Page` of rows and keys. events.tsx is the smallest example. */
  readonly Body: () => ReactNode;
}

/** Each gets a tab, and the digit of its place here. */
export const VIEWS: readonly [View, ...View[]] = [
  { title: 'Overview', Body: Overview },
  { title: 'Pipeline', Body: Pipeline },
  { title: 'DLQ', Body: Dlq },
  { title: 'Cutover', Body: Cutover },
  { title: 'Events', Body: Events },
];
