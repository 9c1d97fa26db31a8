import type { ZodType } from 'zod';

type LogMethod = (facts: Record<string, unknown>, message: string) => void;

export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

/** Time and randomness are passed in, so that the engine can run under a seeded simulation. */
export interface Runtime {
  /** Milliseconds since 1970; never steps back. */
  nowMs(): number;
  /** Rejects with the signal's reason. */
  sleep(ms: number, signal: AbortSignal): Promise<void>;
  random(): number;
  readonly log: Logger;
  /** Limits the changes that are queued in the lanes of all pipelines. */
  readonly queued?: Allowance;
  /** How many shards the agent runs, in all its pipelines. */
  shardCount?(): number;
}

export interface Document<T> {
  readonly value: T;
  update(change: Partial<T>): void;
}

/** Small records that a connector keeps in the state of one shard. */
export interface Documents {
  document<T extends object>(name: string, schema: ZodType<T>): Document<T>;
  /** Makes updates that survive a crash of the process, but that a power cut may lose until the next ordinary one. */
  unsynced?(work: () => void): void;
}

/** Limits the total bytes in one kind of queue, across all the pipelines and shards of an agent. */
export interface Allowance {
  note(holder: object, bytes: number, nowMs: number): void;
  /** Waits while the other holders have more than `limitBytes`. */
  room(holder: object, limitBytes: number, runtime: Runtime, signal: AbortSignal): Promise<void>;
}
