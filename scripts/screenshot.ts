import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { tandemCommand } from '../test/support/agent.ts';
import { scratchFolder, tool } from '../test/support/scratch.ts';
import { Terminal } from '../test/support/terminal.ts';
import { terminalPicture } from './terminal-picture.ts';

// usage: screenshot.ts    Plays the demo in a real terminal, and writes the pictures under docs/.

const SIZE = { columns: 120, rows: 32 };
const CHART_FILLS_MS = 65_000;
const PATIENCE_MS = 300_000;

const scratch = scratchFolder('tandem-screenshot');
process.env.TEST_SCRATCH = scratch;
process.on('exit', () => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));

const env = { PATH: `${tool('')}:/usr/bin:/bin`, TMPDIR: scratch, SUDO_USER: 'mina' };
using terminal = new Terminal([...(await tandemCommand()), 'demo'], { ...SIZE, env });

async function save(name: string, when: RegExp): Promise<void> {
  await terminal.shows(when, PATIENCE_MS);
  const file = join(import.meta.dirname, '../docs', name);
  writeFileSync(file, terminalPicture(terminal.screen(true), SIZE.columns));
  console.log(`Wrote ${file}`);
}

await terminal.shows('q end demo');
await sleep(CHART_FILLS_MS);
await save('console.svg', /settlement +streaming .* 12 [\s\S]*Swept +0 differences[\s\S]*Try: /);
terminal.resize(SIZE.columns, 30);
await terminal.answer('4', '> Wave 1', 'j', /> +orders/);
terminal.press('j');
await save('console-cutover.svg', /> Wave 2 .*ready/);
terminal.resize(SIZE.columns, 20);
terminal.type('3/different\r');
await terminal.shows('of 4 found');
terminal.press('Enter');
await save('console-entry.svg', /History/);
terminal.press('q');
await terminal.exitStatus();
