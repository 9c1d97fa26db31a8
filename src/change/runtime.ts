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
}
