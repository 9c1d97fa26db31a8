import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { scratchFolder } from './support/scratch.ts';

const root = join(import.meta.dirname, '..');

test.each([
  ['src/replicate/a.ts', '../change/key.ts', true],
  ['src/replicate/a.ts', '../mysql/pool.ts', false],
  ['src/verify/a.ts', 'mysql2', false],
  ['src/refresh/a.ts', '../../agent/agent.ts', false],
  ['src/change/a.ts', '../state/state.ts', false],
  ['src/mysql/sink/a.ts', '../../replicate/lanes.ts', false],
  ['ui/a.ts', '../agent/control/api/dlq.ts', true],
  ['ui/a.ts', '../agent/agent.ts', false],
  ['ui/a.ts', '../src/state/state.ts', false],
])('may %s import %s? %s', (file, imported, allowed) => {
  const folder = scratchFolder();
  cpSync(join(root, 'biome.json'), join(folder, 'biome.json'));
  mkdirSync(dirname(join(folder, file)), { recursive: true });
  writeFileSync(join(folder, file), `import '${imported}';\n`);
  const args = ['lint', '--vcs-enabled=false', '--colors=off', file];
  const { status, stderr } = spawnSync(join(root, 'node_modules/.bin/biome'), args, { cwd: folder, encoding: 'utf8' });
  expect([status === 0, stderr.includes('noRestrictedImports')]).toEqual([allowed, !allowed]);
});
