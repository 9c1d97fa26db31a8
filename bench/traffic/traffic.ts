/** What a source holds, and the backlog that is then written to it. */
export interface Traffic {
  readonly description: string;
  readonly tables: string[];
  readonly changes: number;
  fill(): Promise<unknown>;
  writeBacklog(): Promise<unknown>;
}
