const FLOOR_ROWS = 100;
const FIRST_ROWS = 500;
const CEILING_ROWS = 20_000;
const GROW_BELOW_MS = 50;
const HALVE_ABOVE_MS = 100;

/** How many changes a lane takes at once. */
export class BatchCap {
  rows = FIRST_ROWS;

  get isAtFloor(): boolean {
    return this.rows === FLOOR_ROWS;
  }

  learn(rows: number, elapsedMs: number): void {
    if (elapsedMs > HALVE_ABOVE_MS) this.rows = Math.max(FLOOR_ROWS, Math.floor(this.rows / 2));
    else if (elapsedMs < GROW_BELOW_MS && rows >= this.rows)
      this.rows = Math.min(CEILING_ROWS, Math.ceil(this.rows * 1.25));
  }
}
