import type { Cursor } from './cursor.ts';
import type { Names } from './names.ts';
import type { Reading } from './reading.ts';

const OPTION_WORDS = /^(DEFAULT|CHARACTER|CHAR|CHARSET|COLLATE)$/;
/** A database can have one of these names, too. */
const UNRESERVED_OPTIONS = /^(COMMENT|ENCRYPTION|READ)$/;

function omitsName(cursor: Cursor): boolean {
  const following = cursor.tokens[cursor.at + 1];
  if (!UNRESERVED_OPTIONS.test(cursor.keyword)) return OPTION_WORDS.test(cursor.keyword);
  return following?.kind === 'string' || following?.keyword === '=' || following?.keyword === 'ONLY';
}

/** The cursor is past the word DATABASE. Null for another database's statement. */
export function readDatabase(cursor: Cursor, names: Names, verb: string, replaces: boolean): Reading | null {
  cursor.takeCondition();
  const own = verb === 'ALTER' && omitsName(cursor) ? names.inOwnDatabase : names.isOwnDatabase(cursor.next());
  if (!own) return null;
  const summary = `${verb} DATABASE`;
  if (verb === 'DROP' || replaces) {
    // The target's database stays, since it holds the lease and perhaps tables of its own.
    return {
      summary,
      effects: [],
      database: 'dropped',
      changesViews: true,
      replay: replaces ? 'mirror_defaults' : 'none',
    };
  }
  return { summary, effects: [], database: 'altered', replay: 'mirror_defaults' };
}
