import iconv from 'iconv-lite';
import { type Bytes, utf8Bytes, utf8Text } from '../../change/value.ts';
import type { Cursor } from './cursor.ts';
import { render, type Token } from './tokens.ts';

export interface NameContext {
  readonly defaultDatabase: string;
  readonly clientCharset: string;
  /** Whether the server has lower_case_table_names set. */
  readonly foldsCase: boolean;
}

export interface TableName {
  /** `database.table` for a table of another database. */
  readonly name: string;
  /** Whether it is in the pipeline's database. */
  readonly own: boolean;
}

/** The statement cannot be understood. Never leaves the classifier. */
export class Unreadable extends Error {}

// Only the charsets that iconv knows by another name, or as something else.
const ENCODINGS: Record<string, string> = {
  latin1: 'cp1252',
  latin7: 'iso885913',
  hp8: 'hproman8',
  macce: 'maccenteuro',
  macroman: 'macintosh',
  ujis: 'eucjp',
  eucjpms: 'eucjp',
  geostd8: 'georgianps',
};

const isUtf8 = (charset: string) => charset.startsWith('utf8') || charset === 'binary';

function decode(bytes: Bytes, charset: string): string {
  if (isUtf8(charset) || !/[\x80-\xff]/.test(bytes)) return utf8Text(bytes);
  const encoding = ENCODINGS[charset] ?? charset;
  if (!iconv.encodingExists(encoding)) throw new Unreadable();
  return iconv.decode(Buffer.from(bytes, 'latin1'), encoding);
}

function encode(text: string, charset: string): Bytes {
  if (isUtf8(charset) || !/[^\0-\x7f]/.test(text)) return utf8Bytes(text);
  return iconv.encode(text, ENCODINGS[charset] ?? charset).toString('latin1');
}

/** Resolves the names of one statement against the pipeline's database. */
export class Names {
  readonly #context: NameContext;
  readonly #database: string;
  /** Table names as the source stored them, for a target that may not fold case. */
  readonly #folded = new Map<Token, Bytes>();

  constructor(context: NameContext, database: string) {
    this.#context = context;
    this.#database = this.#fold(database);
  }

  get inOwnDatabase(): boolean {
    return this.#fold(this.#context.defaultDatabase) === this.#database;
  }

  /** A string passes for a name: SET STATEMENT sql_mode=… is logged with another mode than it was parsed in. */
  text(token: Token | undefined): string {
    if (!token || token.kind === 'symbol') throw new Unreadable();
    return decode(token.value, this.#context.clientCharset);
  }

  isOwnDatabase(token: Token | undefined): boolean {
    if (!token || token.kind === 'symbol' || (token.kind === 'word' && /^\d+$/.test(token.text))) return false;
    return this.#fold(this.text(token)) === this.#database;
  }

  /** Reads `table` or `database.table`. */
  table(cursor: Cursor): TableName {
    cursor.take('.');
    const first = cursor.next();
    const qualified = cursor.take('.');
    const token = qualified ? cursor.next() : first;
    const database = this.#fold(qualified ? this.text(first) : this.#context.defaultDatabase);
    const table = this.#fold(this.text(token));
    if (token && table !== this.text(token)) {
      this.#folded.set(token, encode(`\`${table.replaceAll('`', '``')}\``, this.#context.clientCharset));
    }
    const own = database === this.#database;
    return { name: own ? table : `${database}.${table}`, own };
  }

  /** Spells tokens with no mention of the pipeline's database, so that they mean whichever database they are run in. */
  localize(tokens: readonly Token[]): Bytes {
    const local: Token[] = [];
    for (let at = 0; at < tokens.length; at++) {
      const first = tokens[at] as Token;
      const qualifies = tokens[at + 1]?.keyword === '.' && tokens[at - 1]?.keyword !== '.' && this.isOwnDatabase(first);
      if (qualifies) at += 2;
      const token = tokens[at] ?? first;
      // After a dot a reserved word is a name. Without the dot it needs quotes.
      const text = this.#folded.get(token) ?? (qualifies && token.kind === 'word' ? `\`${token.text}\`` : token.text);
      local.push({ ...token, text, spaced: first.spaced });
    }
    return render(local);
  }

  #fold(name: string): string {
    return this.#context.foldsCase ? name.toLowerCase() : name;
  }
}
