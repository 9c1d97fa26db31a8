/** Spells a name for a command that a person may paste. */
export const shellWord = (word: string): string =>
  /^[\w.:@=/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
