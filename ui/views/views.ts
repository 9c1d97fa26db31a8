import type { ReactNode } from 'react';
import type { AgentStatus } from '../../agent/control/api.ts';
import { Cutover } from './cutover.tsx';
import { Dlq } from './dlq/dlq.tsx';
import { Events } from './events.tsx';
import { Kafka } from './kafka/kafka.tsx';
import { Messages } from './messages/messages.tsx';
import { Overview } from './overview/overview.tsx';
import { Pipeline } from './pipeline.tsx';
import { Shipping } from './shipping/shipping.tsx';

export interface View {
  readonly title: string;
  /** Reads `useSession` and `useLayer`, and returns a `Page` of rows and keys. events.tsx is the smallest example. */
  readonly Body: () => ReactNode;
  /** Without it, the view is about the session's pipeline, and is shown while there is one. */
  readonly isShown?: (status: AgentStatus) => boolean;
}

const VIEWS: readonly View[] = [
  { title: 'Overview', Body: Overview, isShown: () => true },
  { title: 'Pipeline', Body: Pipeline },
  { title: 'DLQ', Body: Dlq },
  { title: 'Cutover', Body: Cutover },
  { title: 'Events', Body: Events, isShown: () => true },
  { title: 'Kafka', Body: Kafka, isShown: ({ pipelines }) => pipelines.some(({ consuming }) => consuming) },
  {
    title: 'Messages',
    Body: Messages,
    isShown: ({ parity, pipelines }) => parity !== undefined || pipelines.some(({ publishing }) => publishing),
  },
  {
    title: 'Shipping',
    Body: Shipping,
    isShown: ({ shipping, pipelines }) => shipping !== undefined || pipelines.some(({ receiving }) => receiving),
  },
];

/** Each gets a tab, and the digit of its place. */
export const viewsFor = (status: AgentStatus): View[] =>
  VIEWS.filter(({ isShown }) => isShown?.(status) ?? status.pipelines.length > 0);

export const digitOf = (title: string, status: AgentStatus): string =>
  String(viewsFor(status).findIndex((view) => view.title === title) + 1);

/** The views of what the agent runs besides pipelines. */
export const serviceViews = (status: AgentStatus) => [
  ...(status.parity ? [{ digit: digitOf('Messages', status), serves: 'shows the parity checks' }] : []),
  ...(status.shipping ? [{ digit: digitOf('Shipping', status), serves: 'shows the feeds' }] : []),
];
