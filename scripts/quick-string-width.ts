// Stands in for string-width, by which Ink measures every line of every frame. The real one is slow to compile its
// emoji patterns, and slow on any line that is not all ASCII, so it is loaded only for text that needs it.

// biome-ignore lint/suspicious/noControlCharactersInRegex: a style starts with ESC.
const STYLES = /\x1b\[[\d;]*m/g;
const HANGUL_SYLLABLES = /[가-힣]/g;
/** ASCII, the console's own marks, lines, blocks and dots, and those syllables, which take two cells. */
const KNOWN = /^[ -~·×…←-↓≠─-▟●○⠀-⣿가-힣]*$/;

export default function stringWidth(text: string, options?: object): number {
  const bare = typeof text === 'string' && options === undefined ? text.replace(STYLES, '') : null;
  if (bare !== null && KNOWN.test(bare)) return bare.length + (bare.match(HANGUL_SYLLABLES)?.length ?? 0);
  return require('../node_modules/string-width/index.js').default(text, options);
}
