import { render } from 'ink';
import type { ControlClient } from '../agent/control/client.ts';
import { Console, type ConsoleOptions } from './console.tsx';

/** Takes over the terminal until the operator leaves or `signal` aborts, and then puts it back as it was. */
export async function openConsole(
  client: ControlClient,
  options: ConsoleOptions & { readonly signal?: AbortSignal },
): Promise<void> {
  const { signal } = options;
  if (signal?.aborted) return;
  const screen = render(<Console client={client} options={options} />, {
    alternateScreen: true,
    incrementalRendering: true,
    // Otherwise Ink draws nothing wherever the variable CI is set.
    interactive: true,
  });
  const leave = () => screen.unmount();
  // A terminal that has gone away fails every read and write, including those that restore it.
  process.stdin.on('error', leave).on('end', leave);
  process.stdout.on('error', leave);
  signal?.addEventListener('abort', leave);
  try {
    await screen.waitUntilExit();
  } finally {
    signal?.removeEventListener('abort', leave);
  }
}
