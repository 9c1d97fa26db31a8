import { copyFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { Agent } from '../support/agent.ts';
import { packagedBinary } from '../support/binary.ts';
import { scratchFolder } from '../support/scratch.ts';
import { Server } from '../support/server.ts';
import { checksums, Sysbench } from '../support/sysbench.ts';
import { until } from '../support/until.ts';

const SIZE = { tables: 4, rows: 250_000 };
const SERVER = ['--innodb-buffer-pool-size=512M', '--innodb-log-file-size=96M'];
const PATIENCE_MS = 240_000;

test('the binary, alone, copies a million rows under load and through kill -9', { timeout: 600_000 }, async () => {
  const alone = scratchFolder('alone');
  copyFileSync(await packagedBinary(), join(alone, 'tandem'));
  vi.stubEnv('TANDEM_BINARY', join(alone, 'tandem'));
  await using sourceServer = await Server.start(SERVER);
  await using targetServer = await Server.start([...SERVER, '--skip-log-bin']);
  const [source, target] = [await sourceServer.database(), await targetServer.database()];
  const sysbench = new Sysbench(source, SIZE);
  await sysbench.prepare();
  await using load = sysbench.background(400);

  // It runs with an empty environment, in a folder that holds only its config.
  await using agent = await Agent.start({ source: source.url, target: target.url });
  const killWhen = async (what: string, holds: (status) => boolean) => {
    const probe = async () => {
      const status = await agent.status();
      return (status.state === 'stopped' || holds(status)) && status;
    };
    const status = await until(what, probe, PATIENCE_MS);
    await agent.kill('SIGKILL');
    expect(status.problem).toBeNull();
    await agent.launch();
    return status;
  };

  for (const rows of [1, 250_000, 600_000]) {
    const seen = await killWhen(`${rows} rows`, (s) => s.snapshot?.rows_done >= rows || s.state === 'streaming');
    expect(seen.state).toBe('copying');
  }
  await killWhen('the hand-over to the stream', (s) => s.state === 'streaming');
  await killWhen('streamed changes', (s) => s.state === 'streaming' && s.changes_total >= 2000);
  await agent.wait(PATIENCE_MS);
  const { position } = await agent.status();
  await killWhen('a newer checkpoint', (s) => s.position !== position);
  await killWhen('live changes', (s) => s.state === 'streaming' && s.changes_total >= 2000);

  await load.stop();
  expect(await agent.cli('wait', '--timeout', '4m')).toMatchObject({ code: 0 });
  const expected = await checksums(source, sysbench.tables);
  expect(Object.values(expected)).toEqual(Array(4).fill(expect.stringMatching(/^250000 rows/)));
  expect(await checksums(target, sysbench.tables)).toEqual(expected);
  expect(await agent.dlq()).toEqual([]);
  await agent.stop();
  expect(readdirSync(alone)).toEqual(['tandem']);
});
