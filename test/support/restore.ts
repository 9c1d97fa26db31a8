import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Server } from './server.ts';
import { until } from './until.ts';

/** Shuts the server down cleanly, runs `meanwhile`, and starts it again. Its sessions end. */
export async function restart(server: Server, meanwhile = () => {}) {
  await server.kill('SIGTERM');
  meanwhile();
  await server.launch();
}

/** Copies the server's disk. The function that it gives puts the server back to that moment. */
export async function diskSnapshot(server: Server): Promise<() => Promise<void>> {
  const [data, copy] = [join(server.folder, 'data'), join(server.folder, 'snapshot')];
  const replace = (from: string, to: string) => {
    rmSync(to, { recursive: true, force: true });
    cpSync(from, to, { recursive: true });
  };
  await restart(server, () => replace(data, copy));
  return async () => {
    await server.kill();
    replace(copy, data);
    await server.launch();
  };
}

/** Leaves only the newest file. A server keeps a file while a reader or crash recovery may need it. */
export async function purgeOldLogs({ admin }: Server) {
  await until('the logs to be purged', async () => {
    await admin.query('PURGE BINARY LOGS TO ?', [(await admin.rows('SHOW BINARY LOGS')).at(-1)[0]]);
    return (await admin.rows('SHOW BINARY LOGS')).length === 1;
  });
}
