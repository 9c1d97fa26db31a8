const KEEPS_TRYING = /\s*Tandem keeps trying\.(?: If this lasts, (\w))?/;
const THEN_RESUME = /(?:,? then|\. Then) run `tandem resume(?: [^`]+)?`/;

/** A fault's next step is worded for the agent. This rewords it for a command that tries once and exits. */
export function withoutAgent(next: string): string {
  const advice = next
    .replace(KEEPS_TRYING, (_all, initial?: string) => (initial ? ` ${initial.toUpperCase()}` : ''))
    .replace(THEN_RESUME, '');
  return advice.trim() || 'Try again.';
}
