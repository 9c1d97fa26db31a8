import { type DlqItem, type DlqQuery, PAGE_LIMIT } from '../control/api.ts';
import type { ControlClient } from '../control/client.ts';
import { formatDuration, plural } from '../text/quantities.ts';
import { Page } from '../text/terminal.ts';
import { visibleJson } from '../text/visible.ts';
import { attach } from './attach.ts';
import { EXIT, type Exit, type GlobalOptions, print } from './command.ts';

interface ListOptions extends GlobalOptions {
  readonly table?: string;
  readonly reason?: string;
  readonly limit?: number;
}

/** Prints page by page, so that a million entries take no more memory than a thousand. */
export async function listDlq(options: ListOptions, pipeline: string | undefined): Promise<Exit> {
  const { table, reason, limit = Number.POSITIVE_INFINITY, json } = options;
  const page = new Page(process.stdout);
  let count = 0;
  for await (const entries of pages(await attach(options), { pipeline, table, reason }, limit)) {
    if (json)
      await print(
        `${count === 0 ? '[' : ','}\n${visibleJson(entries.map((entry) => JSON.stringify(entry)).join(',\n'))}`,
      );
    else await print(entries.map((entry) => renderEntry(entry, page)).join(''));
    count += entries.length;
  }
  if (json) await print(count === 0 ? '[]\n' : '\n]\n');
  else if (count > 0) await print(`\n${plural(count, 'entry', 'entries')}${count === limit ? ' shown' : ''}.\n`);
  else await print((pipeline ?? table ?? reason) === undefined ? 'The DLQ is empty.\n' : 'No entry matches.\n');
  return EXIT.fine;
}

async function* pages(client: ControlClient, filter: DlqQuery, most: number): AsyncGenerator<DlqItem[]> {
  let afterId = 0;
  for (let left = most; left > 0; left -= PAGE_LIMIT) {
    const limit = Math.min(left, PAGE_LIMIT);
    const entries = await client.dlq({ ...filter, after_id: afterId, limit });
    if (entries.length > 0) yield entries;
    if (entries.length < limit) return;
    afterId = entries.at(-1)?.id ?? afterId;
  }
}

function renderEntry({ id, pipeline, table, key, reason, error, opened_ms }: DlqItem, page: Page): string {
  const label = `${id}`.padEnd(7);
  const columns = Object.entries(key).map(([column, value]) => `${column}=${spellValue(value)}`);
  const heading = [
    page.paint('bold', label),
    page.paint('yellow', reason),
    page.paint(null, pipeline),
    page.paint(null, `${table} ${columns.join(' ')}`),
    page.paint('dim', `${formatDuration(Math.max(0, Date.now() - opened_ms))} ago`),
  ];
  return `${heading.join('  ')}\n${error === null ? '' : `${page.paragraph(' '.repeat(label.length + 2), error)}\n`}`;
}

/** Quoted wherever bare text could be misread. */
function spellValue(value: string | null): string {
  if (value === null) return 'NULL';
  return /^[\p{L}\p{N}_.:@+-]+$/u.test(value) && value !== 'NULL' ? value : `"${value.replace(/["\\]/g, '\\$&')}"`;
}
