import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Cluster, javaArgs, propertiesFile, uniqueName } from '../support/kafka.ts';
import { scratchFolder, tool } from '../support/scratch.ts';

const runbook = readFileSync(join(import.meta.dirname, '../../docs/publisher-swap.md'), 'utf8');
const advised = /```properties\n([^`]*)\n```/.exec(runbook)[1].split('\n');

/** The real MirrorMaker 2 with the runbook's settings, copying one topic and syncing its groups' offsets every second. */
export function startMirrorMaker(old: Cluster, fresh: Cluster, topic: string, groups: string) {
  const file = propertiesFile(scratchFolder('mirror'), `${uniqueName()}.properties`, {
    ...Object.fromEntries(advised.map((line) => line.split('='))),
    'old.bootstrap.servers': old.address,
    'new.bootstrap.servers': fresh.address,
    topics: topic,
    groups,
    'emit.heartbeats.enabled': false,
    'sync.topic.acls.enabled': false,
    'offset-syncs.topic.location': 'target',
    'plugin.discovery': 'service_load',
    'offset.flush.interval.ms': 1000,
    'offset.storage.partitions': 1,
    'status.storage.partitions': 1,
    ...Object.fromEntries([
      ...['sync.group.offsets', 'emit.checkpoints', 'refresh.groups'].map((name) => [`${name}.interval.seconds`, 1]),
      ...[
        '',
        'checkpoints.topic.',
        'heartbeats.topic.',
        'offset-syncs.topic.',
        'offset.storage.',
        'status.storage.',
        'config.storage.',
      ].map((name) => [`${name}replication.factor`, 1]),
    ]),
  });
  const child = spawn(tool('java'), [...javaArgs('org.apache.kafka.connect.mirror.MirrorMaker'), file]);
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);
  const closed = once(child, 'close');
  const mirror = {
    output: '',
    async stop() {
      kill();
      await closed;
    },
    [Symbol.asyncDispose]: () => mirror.stop(),
  };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (mirror.output += text));
  return mirror;
}
