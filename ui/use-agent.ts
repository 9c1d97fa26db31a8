import { setTimeout as sleep } from 'node:timers/promises';
import { useEffect, useState } from 'react';
import type { AgentStatus, Problem } from '../agent/control/api.ts';
import { type ControlClient, ControlFault } from '../agent/control/client.ts';

const TICK_MS = 1000;
/** The agent speaks every second, so this much silence means that it is frozen or cut off. */
const STALE_AFTER_MS = 3000;

export interface AgentLink {
  /** The last that was heard. */
  readonly status: AgentStatus | null;
  /** Null while the agent is answering. */
  readonly stale: { readonly silentMs: number; readonly problem: Problem | null } | null;
}

/** Follows the agent's status, through its restarts. */
export function useAgent(client: ControlClient): AgentLink {
  const [link, setLink] = useState<AgentLink>({ status: null, stale: null });

  useEffect(() => {
    const unmounted = new AbortController();
    const { signal } = unmounted;
    let heardAtMs = performance.now();
    let problem: Problem | null = null;

    const markIfStale = () => {
      const silentMs = performance.now() - heardAtMs;
      if (problem || silentMs >= STALE_AFTER_MS) setLink(({ status }) => ({ status, stale: { silentMs, problem } }));
    };
    const follow = async () => {
      while (!signal.aborted) {
        try {
          for await (const message of client.stream(signal)) {
            if (message.type !== 'status') continue;
            heardAtMs = performance.now();
            problem = null;
            setLink({ status: message.status, stale: null });
          }
        } catch (error) {
          if (!(error instanceof ControlFault)) throw error;
          problem = error;
          markIfStale();
          await sleep(TICK_MS / 2, undefined, { signal });
        }
      }
    };

    const ticker = setInterval(markIfStale, TICK_MS);
    follow().catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    return () => {
      clearInterval(ticker);
      unmounted.abort();
    };
  }, [client]);

  return link;
}
