import { expect, test } from 'vitest';
import { useServers } from '../support/pair.ts';

const servers = useServers(['--innodb-buffer-pool-size=512M'], ['--innodb-buffer-pool-size=512M', '--skip-log-bin']);

test('one transaction of five million rows survives a kill, in a small heap, with progress shown', async () => {
  await using link = await servers.link(
    'CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT seq, 0 FROM seq_1_to_5000000',
  );
  await link.target.query('CREATE TABLE t (id INT PRIMARY KEY, v INT)');
  // The rows would need some 1 GB as objects, so this heap limit is the proof that they are never all held.
  link.env = { NODE_OPTIONS: '--max-old-space-size=128' };
  await link.start({ snapshot: { mode: 'never' }, verify: { enabled: false } });
  await link.source.query('UPDATE t SET v = id % 1000 + 1');
  await link.until(
    'a tenth to be written',
    ({ large_transaction: large }) => large?.total_bytes && large.done_bytes > large.total_bytes / 10,
  );
  await link.agent.kill();
  await link.agent.launch();
  await link.agent.wait(300_000);
  const sum = 'SELECT COUNT(*), SUM(v), SUM(CRC32(CONCAT(id, ":", v))) FROM t';
  expect(await link.target.rows(sum)).toEqual(await link.source.rows(sum));
}, 500_000);
