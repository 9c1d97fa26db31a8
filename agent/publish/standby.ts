import { abortable, type Wakeup } from '../../src/change/waiting.ts';
import type { TermInputs } from '../../src/messages/publish/kit.ts';

/** Gives what `read` finds once the position topic covers the source's log. `looked` is told of each look at it. */
export async function readAsStandby<T>(
  { source, notebook }: TermInputs,
  looked: Wakeup,
  read: () => T,
  signal: AbortSignal,
): Promise<T> {
  const head = await abortable(source.log.head(), signal);
  const isCopying = () => [...notebook.tables].some(([table, { copy }]) => copy && source.catalog.tables.has(table));
  let answer: { readonly value: T } | undefined;
  const answers = () => {
    if (!notebook.isWhole || !notebook.place || !source.log.covers(notebook.place.position, head) || isCopying())
      return false;
    answer = { value: read() };
    return true;
  };
  await looked.until(answers, signal);
  return answer?.value as T;
}
