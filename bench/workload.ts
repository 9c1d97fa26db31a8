export interface BenchOptions {
  /** A small size, for development. Its figures say little. */
  readonly quick: boolean;
  /** The packaged Tandem. */
  readonly binary: string;
}

export interface Trial {
  readonly seconds: number;
  readonly peakMemoryBytes?: number;
  readonly cpuSeconds?: number;
  /** For a workload that is judged by latency and not by rate. */
  readonly latencyMs?: { readonly p50: number; readonly p99: number };
}

export interface Entrant {
  readonly name: string;
  /** Does the whole job once, from the same start as every other entrant. Throws unless the result is right. */
  run(): Promise<Trial>;
}

/** A workload with its servers started and its data made. */
export interface Contest extends AsyncDisposable {
  readonly description: string;
  /** The size of the job, such as 400,000 `changes`. */
  readonly amount: number;
  readonly unit: string;
  readonly tandem: Entrant;
  /** Tandem is compared with the fastest. */
  readonly peers: readonly Entrant[];
  /** The most that the servers allow. */
  readonly limit?: Entrant;
}

export type Workload = (options: BenchOptions) => Promise<Contest>;
