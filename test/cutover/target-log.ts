import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Server } from '../support/server.ts';

/** Gives a function that reads all that the server has put in its binlog since this call, one character a byte. */
export function binlogFromNow(server: Server): () => string {
  const folder = join(server.folder, 'data');
  const read = () =>
    readdirSync(folder)
      .filter((name) => /^binlog\.\d+$/.test(name))
      .sort()
      .map((name) => readFileSync(join(folder, name), 'latin1'))
      .join('');
  const start = read().length;
  return () => read().slice(start);
}
