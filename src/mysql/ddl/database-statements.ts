import type { Cursor } from './cursor.ts';
import type { Names } from './names.ts';
import type { Reading } from './reading.ts';
import { ownTokens, type Token } from './tokens.ts';

const OPTION_WORDS = /^(DEFAULT|CHARACTER|CHAR|CHARSET|COLLATE)$/;
/** A database can have one of these names, too. */
const UNRESERVED_OPTIONS = /^(COMMENT|ENCRYPTION|READ)$/;

/** Only the charset and collation: READ ONLY, for one, is not for the target. */
function charsetOptions(cursor: Cursor): Token[] {
  const options: Token[] = [];
  while (!cursor.done) {
    const isCharset = cursor.take('CHARSET') || cursor.take('CHARACTER', 'SET') || cursor.take('CHAR', 'SET');
    const option = isCharset ? 'CHARACTER SET' : cursor.next()?.keyword === 'COLLATE' ? 'COLLATE' : null;
    if (!option) continue;
    cursor.take('=');
    const value = cursor.next();
    // DEFAULT is the source server's, which the target does not know.
    if (!value || value.keyword === 'DEFAULT') return [];
    options.push(...ownTokens(option), { ...value, spaced: true });
  }
  return options;
}

function omitsName(cursor: Cursor): boolean {
  const following = cursor.tokens[cursor.at + 1];
  if (!UNRESERVED_OPTIONS.test(cursor.keyword)) return OPTION_WORDS.test(cursor.keyword);
  return following?.kind === 'string' || following?.keyword === '=' || following?.keyword === 'ONLY';
}

/** The cursor is past the word DATABASE. Null for another database's statement. */
export function readDatabase(cursor: Cursor, names: Names, verb: string, replaces: boolean): Reading | null {
  const conditional = cursor.takeCondition();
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
  // IF NOT EXISTS is logged even when it did nothing.
  const options = conditional ? [] : charsetOptions(cursor);
  const replay = options.length > 0 ? [...ownTokens('ALTER DATABASE'), ...options] : 'mirror_defaults';
  return { summary, effects: [], database: 'altered', replay };
}
