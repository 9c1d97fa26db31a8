import type { ReactNode } from 'react';
import type { AgentStatus } from '../../agent/control/api.ts';

export interface ViewProps {
  readonly status: AgentStatus;
  readonly isStale: boolean;
  /** False while it is covered: it keeps its state, and takes no keys. */
  readonly isActive: boolean;
  /** The room that it has, in cells. */
  readonly width: number;
  readonly height: number;
}

export interface View {
  readonly Body: (props: ViewProps) => ReactNode;
  /** For the footer: a key and what it does here. */
  readonly hints: readonly (readonly [string, string])[];
}
