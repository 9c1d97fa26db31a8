import { pick } from '../../src/model/table.ts';
import { rowBytes } from '../../src/model/value.ts';

/** A change as a log that decodes lazily gives it. Its images are accessors, so a spread in the engine loses them. */
export class EncodedChange {
  readonly whole = true;
  readonly shape;
  readonly timeUs;
  readonly #before;
  readonly #after;

  constructor({ shape, timeUs, before, after }) {
    this.shape = shape;
    this.timeUs = timeUs;
    this.#before = before;
    this.#after = after;
  }

  get before() {
    return this.#before;
  }

  get after() {
    return this.#after;
  }

  get encoded() {
    const [before, after] = [this.#before, this.#after];
    return {
      hasBefore: before !== null,
      hasAfter: after !== null,
      beforeBytes: rowBytes(before),
      afterBytes: rowBytes(after),
      heldBytes: rowBytes(after),
      changed: before && after ? [...after.keys()].filter((at) => before[at] !== after[at]) : undefined,
      pick: (indexes) => pick(after ?? before, indexes),
    };
  }
}
