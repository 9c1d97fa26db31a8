import picomatch from 'picomatch';
import type { Write } from '../../change/sink.ts';
import { guessedCell, guessIn, unfitCause } from '../../change/value.ts';
import type { Doubt, MessageChange } from '../formats/message.ts';

/** Decides what becomes of values that are only the likeliest reading of a message. */
export class Doubts {
  readonly #isListed: (name: string) => boolean;
  readonly #trusted = new Map<string, boolean>();

  /** `trust` has globs of TABLE.COLUMN, whose likeliest readings the operator vouches for. */
  constructor(trust: readonly string[]) {
    this.#isListed = picomatch([...trust], { dot: true, bash: true, nonegate: true, nocase: true });
  }

  open({ shape, doubts }: MessageChange): readonly Doubt[] {
    return doubts.length === 0 ? doubts : doubts.filter(({ column }) => !this.#trusts(shape.name, column));
  }

  /** Why the change names no row for sure, if so. */
  ofKey(change: MessageChange, key: readonly string[]): string | null {
    const doubt = this.open(change).find(({ column }) => key.includes(column));
    return doubt
      ? `Its key column ${doubt.column} ${doubt.cause}. ${advice(change, doubt)}, and read the message again.`
      : null;
  }

  /** With no source. The writer refuses these cells, so the row is parked with its likeliest values. */
  withheld(change: MessageChange): MessageChange {
    const open = this.open(change);
    if (open.length === 0 || change.after === null) return change;
    const after = change.after.map((cell, at) => {
      const doubt = open.find(({ column }) => column === change.shape.columns[at]?.name);
      if (!doubt || (cell !== null && unfitCause(cell) !== null)) return cell;
      return guessedCell(`it ${doubt.cause}. ${advice(change, doubt)}, reload, and replay the entry.`, cell);
    });
    return { ...change, after };
  }

  /** A parked row, with its likeliest values back in the columns that are trusted now. */
  released(write: Write): Write {
    const { shape, row } = write;
    const cells = row?.map((cell, at) => {
      const guess = guessIn(cell);
      return guess !== undefined && this.#trusts(shape.name, shape.columns[at]?.name ?? '') ? guess : cell;
    });
    return cells ? { ...write, row: cells } : write;
  }

  #trusts(table: string, column: string): boolean {
    const name = `${table}.${column}`;
    if (!this.#trusted.has(name)) this.#trusted.set(name, this.#isListed(name));
    return this.#trusted.get(name) === true;
  }
}

const advice = ({ shape }: MessageChange, { column }: Doubt) =>
  `If this column's likeliest readings are right, list ${shape.name}.${column} under \`changes.trust\``;
