/** Parses JSON, and gives each number as the text that spelt it, so that a 64-bit key keeps its digits. */
export function parseExactJson(text: string): unknown {
  return JSON.parse(text, (_, value: unknown, context?: { source?: string }) =>
    typeof value === 'number' ? context?.source : value,
  );
}
