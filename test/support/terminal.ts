import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratchFolder, tool } from './scratch.ts';
import { until } from './until.ts';

interface TerminalOptions {
  columns?: number;
  rows?: number;
  cwd?: string;
  /** Added to a small environment that has no NO_COLOR. */
  env?: Record<string, string>;
}

/** What the terminal shows before the program starts. */
export const EARLIER_OUTPUT = 'earlier output';

// The shell stays after the program ends, so that a test can see what was left behind.
const SHELL = `folder=$1; shift
trap : INT
echo ${EARLIER_OUTPUT}
stty -g >"$folder/modes-before"
sh -c 'echo $$ >"$0"; exec "$@"' "$folder/pid" "$@"
status=$?
stty -g >"$folder/modes-after"
echo $status >"$folder/status"
read -r _`;

/** False also for a process that has ended and waits to be reaped. */
export function isRunning(pid: number): boolean {
  try {
    return !readFileSync(`/proc/${pid}/stat`, 'utf8').includes(') Z ');
  } catch {
    return false;
  }
}

/** One program in a real terminal: tmux, on a socket of its own. */
export class Terminal {
  readonly #folder = scratchFolder('tty');

  constructor(command: string[], { columns = 80, rows = 24, cwd, env = {} }: TerminalOptions = {}) {
    const variables = { PATH: process.env.PATH, TERM: 'xterm-256color', LANG: 'C.UTF-8', HOME: this.#folder, ...env };
    const assignments = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
    const session = ['new-session', '-d', '-x', `${columns}`, '-y', `${rows}`, '-c', cwd ?? this.#folder];
    this.#tmux(...session, 'env', '-i', ...assignments, 'sh', '-c', SHELL, 'sh', this.#folder, ...command);
    this.#tmux('set-option', '-s', 'set-clipboard', 'on');
  }

  get #server() {
    return ['-u', '-f', '/dev/null', '-S', join(this.#folder, 'tmux')];
  }

  #tmux(...args: string[]): string {
    return execFileSync(tool('tmux'), [...this.#server, ...args], { encoding: 'utf8' });
  }

  #read(name: string): string {
    const file = join(this.#folder, name);
    return existsSync(file) ? readFileSync(file, 'utf8') : '';
  }

  /** The visible text; `styled` keeps the escape sequences for colours. */
  screen(styled = false): string {
    return this.#tmux('capture-pane', '-p', ...(styled ? ['-e', '-N'] : [])).replace(/\n$/, '');
  }

  /** Waits until the screen matches, and gives it. */
  async shows(expected: string | RegExp, timeoutMs?: number): Promise<string> {
    const matches = (text: string) => (typeof expected === 'string' ? text.includes(expected) : expected.test(text));
    let last = '';
    const probe = () => {
      last = this.screen();
      return matches(last) && last;
    };
    return until(`${expected}`, probe, timeoutMs).catch((cause) => {
      throw new Error(`The screen never showed ${expected}:\n${last}`, { cause });
    });
  }

  /** Keys by tmux's names, such as `q`, `Down` and `C-c`. */
  press(...keys: string[]) {
    this.#tmux('send-keys', '--', ...keys);
  }

  /** All in one write, as over a slow link. */
  type(text: string) {
    this.#tmux('send-keys', '-l', '--', text);
  }

  /** Presses a key, waits for its question, answers that, and gives the screen once it shows the outcome. */
  async answer(key: string, question: string | RegExp, reply: string, outcome: string | RegExp): Promise<string> {
    this.press(key);
    await this.shows(question);
    this.press(reply);
    return this.shows(outcome);
  }

  /** What programs have sent to the clipboard by OSC 52. */
  clipboard(): string {
    return this.#tmux('show-buffer');
  }

  paste(text: string) {
    this.#tmux('set-buffer', '--', text);
    this.#tmux('paste-buffer', '-p');
  }

  resize(columns: number, rows: number) {
    this.#tmux('resize-window', '-x', `${columns}`, '-y', `${rows}`);
  }

  async pid(): Promise<number> {
    return Number(await until('the program to start', () => this.#read('pid')));
  }

  async exitStatus(): Promise<number> {
    return Number(await until('the program to end', () => this.#read('status')));
  }

  /** After the program has ended: waits until the main screen, the cursor and the line modes are as before. */
  async restored() {
    await this.exitStatus();
    const flags = '#{alternate_on} #{cursor_flag} #{wrap_flag}';
    await until('the main screen', () => this.#tmux('display', '-p', flags) === '0 1 1\n');
    await this.shows(EARLIER_OUTPUT);
    return this.#read('modes-before') === this.#read('modes-after');
  }

  /** Closes the terminal under the program, as a lost SSH connection does. */
  hangUp() {
    spawnSync(tool('tmux'), [...this.#server, 'kill-server']);
  }

  [Symbol.dispose]() {
    this.hangUp();
  }
}
