import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import xterm from '@xterm/headless';
import { scratchFolder } from '../test/support/scratch.ts';

const FRAME_END = '\x1b[?2026l';
const PATIENCE_MS = 60_000;

/** A program on a real terminal device, with the time at which each of its frames arrives. */
export class Screen {
  readonly startedMs = performance.now();
  bytes = 0;
  text = '';
  readonly #pidFile = join(scratchFolder('screen'), 'pid');
  readonly #child;
  #onFrame: (arrivedMs: number) => void = () => {};

  constructor(program: string, cwd: string, columns: number, rows: number) {
    const command = `stty cols ${columns} rows ${rows}; echo $$ >"$PID_FILE"; exec "$PROGRAM"`;
    const env = { PATH: '/usr/bin:/bin', TERM: 'xterm-256color', PROGRAM: program, PID_FILE: this.#pidFile };
    this.#child = spawn('script', ['--quiet', '--flush', '--command', command, '/dev/null'], { cwd, env });
    const terminal = new xterm.Terminal({ cols: columns, rows, allowProposedApi: true });
    let tail = '';
    this.#child.stdout.on('data', (chunk: Buffer) => {
      const arrivedMs = performance.now();
      this.bytes += chunk.length;
      // The mark may come in two pieces.
      const recent = tail + chunk.toString('latin1');
      tail = recent.slice(1 - FRAME_END.length);
      terminal.write(chunk, () => {
        if (!recent.includes(FRAME_END)) return;
        const { active } = terminal.buffer;
        this.text = Array.from({ length: rows }, (_, row) => active.getLine(row).translateToString(true)).join('\n');
        this.#onFrame(arrivedMs);
      });
    });
  }

  /** Resolves to the time of the next frame that passes the test. */
  frame(test: (text: string) => boolean): Promise<number> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => reject(new Error(`No frame passed ${test}:\n${this.text}`)), PATIENCE_MS);
      this.#onFrame = (arrivedMs) => {
        if (!test(this.text)) return;
        clearTimeout(timer);
        resolve(arrivedMs);
      };
    });
  }

  /** Gives the milliseconds until the screen shows the key's effect. */
  async press(key: string, hasEffect: (text: string) => boolean): Promise<number> {
    const pressedMs = performance.now();
    this.#child.stdin.write(key);
    return (await this.frame(hasEffect)) - pressedMs;
  }

  get memoryBytes(): number {
    const pid = readFileSync(this.#pidFile, 'utf8').trim();
    return Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024;
  }

  async [Symbol.asyncDispose]() {
    this.#child.stdin.write('\x03');
    if (this.#child.exitCode === null) await once(this.#child, 'exit');
  }
}
