import { isDeepStrictEqual } from 'node:util';
import type { Runtime } from '../src/change/runtime.ts';
import type { State } from '../src/state/state.ts';
import type { Alert } from './control/api.ts';

/** A part of the agent that is no pipeline. It starts in its constructor, and shows its failures in its status. */
export interface Service {
  /** Each names the feed or comparison in place of a pipeline. */
  alerts(): Alert[];
  stop(): Promise<void>;
}

export interface ServiceContext {
  readonly state: State;
  readonly runtime: Runtime;
}

/** Keeps one service in step with its section of the config. */
export class ServiceSlot<Section, Running extends Service> {
  running: Running | null = null;
  readonly #start: (section: Section) => Running;
  #section: Section | null = null;

  constructor(start: (section: Section) => Running) {
    this.#start = start;
  }

  /** Null stops it. Says whether anything changed. */
  async apply(section: Section | null): Promise<boolean> {
    if (isDeepStrictEqual(section, this.#section)) return false;
    this.#section = section;
    if (this.running) await this.running.stop();
    this.running = this.#section && this.#start(this.#section);
    return true;
  }
}
