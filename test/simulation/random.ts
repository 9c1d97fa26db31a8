/** A seeded stream of choices. Each part has its own, so a change to one part leaves the others' choices alone. */
export class Random {
  #state: number;

  constructor(seed: number, purpose: string) {
    this.#state = seed;
    for (const letter of purpose) this.#state = Math.floor(this.fraction() * 2 ** 32) + letter.charCodeAt(0);
  }

  fraction(): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let bits = Math.imul(this.#state ^ (this.#state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  }

  chance(share: number): boolean {
    return this.fraction() < share;
  }

  /** Both ends are included. */
  between(least: number, most: number): number {
    return least + Math.floor(this.fraction() * (most - least + 1));
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)];
  }

  /** Mostly below `usualMs`, and now and then far above: races hide in the tail. */
  delayMs(usualMs: number): number {
    return usualMs * this.fraction() * (this.chance(0.06) ? 15 : 1);
  }
}
