import type { Bounds, Brokers } from './brokers.ts';
import { countsOf, type Part, partOf, topicOf } from './position.ts';

/** The pipeline's topics, as they were last seen. */
export class Topics {
  bounds: Bounds = { clusterId: '', starts: new Map(), ends: new Map() };
  parts: readonly Part[] = [];
  readonly #brokers: Brokers;
  #shared = new Set<Part>();

  constructor(brokers: Brokers) {
    this.#brokers = brokers;
  }

  async look(): Promise<Bounds> {
    const bounds = await this.#brokers.bounds();
    this.bounds = bounds;
    if (bounds.ends.size === this.parts.length) return bounds;
    this.parts = [...bounds.ends.keys()];
    this.#shared = new Set(this.parts.filter((part) => bounds.ends.has(partOf(topicOf(part), 1))));
    return bounds;
  }

  /** How many partitions each has. */
  counts(): [topic: string, count: number][] {
    return countsOf(this.parts);
  }

  /** Whether the partition's topic has others. */
  readonly hasSiblings = (part: Part): boolean => this.#shared.has(part);
}
