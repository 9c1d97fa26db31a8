import { Fault } from '../../../model/fault.ts';
import type { Connection } from '../client/connection.ts';
import { quoteText } from '../client/sql.ts';

export const formatUtf8mb3 = (name: string): string => name.replace(/^utf8(?=_|$)/, 'utf8mb3');

export const COLLATION_MISSING = 'collation_missing';

export const charsetOf = (collation: string): string => collation.toLowerCase().split('_')[0] ?? '';

const normalize = (name: string): string => formatUtf8mb3(name.toLowerCase());

/** Collations that compare by bytes. They ignore trailing spaces only if `name` does too. */
function exactSubstitutes(charset: string, name: string): string[] {
  const noPad = [`${charset}_nopad_bin`, `${charset}_0900_bin`];
  return /_0900_|_nopad_/.test(name) ? noPad : [`${charset}_bin`, ...noPad];
}

/** Collations that sort and search much as `name` does, but follow another Unicode version. */
function similarSubstitutes(charset: string, name: string): string[] {
  const [strength = 'ai_ci'] = /a[is]_c[is]/.exec(name) ?? [];
  if (!/_c[is](_ks)?$/.test(name)) return [];
  const older = strength === 'ai_ci' ? ['unicode_520_nopad_ci', 'unicode_520_ci'] : [];
  return [`uca1400_nopad_${strength}`, `0900_${strength}`, ...older].map((rules) => `${charset}_${rules}`);
}

/** A server's collations change only at a restart, which ends its connections. */
const byConnection = new WeakMap<Connection, Collations>();

/** The collations that one server has. */
export class Collations {
  /** The server's own name for each normalized name. */
  readonly #names: ReadonlyMap<string, string>;
  readonly #defaults: ReadonlyMap<string, string>;

  private constructor(names: readonly string[], defaults: ReadonlyMap<string, string>) {
    this.#names = new Map(names.map((name) => [normalize(name), name]));
    this.#defaults = defaults;
  }

  static async read(connection: Connection): Promise<Collations> {
    const known = byConnection.get(connection);
    if (known) return known;
    const { flavor, version } = connection.server;
    // From MariaDB 10.10, a collation that serves several charsets has a short name and a full one for each.
    const fullNames = 'UNION SELECT FULL_COLLATION_NAME FROM information_schema.COLLATION_CHARACTER_SET_APPLICABILITY';
    const names = await connection.textRows(
      `SELECT COLLATION_NAME FROM information_schema.COLLATIONS ${flavor === 'mariadb' && version >= 101_000 ? fullNames : ''}`,
    );
    const defaults = await connection.textRows(
      'SELECT CHARACTER_SET_NAME, DEFAULT_COLLATE_NAME FROM information_schema.CHARACTER_SETS',
    );
    const collations = new Collations(
      names.map(([name]) => name ?? ''),
      new Map(defaults.map(([charset, collation]) => [normalize(charset ?? ''), collation ?? ''])),
    );
    byConnection.set(connection, collations);
    return collations;
  }

  has(name: string): boolean {
    return this.#names.has(normalize(name));
  }

  defaultOf(charset: string): string | undefined {
    return this.#defaults.get(normalize(charset));
  }

  /**
   * Returns that collation, or else the closest that this server has. A key's substitute never treats more values as
   * equal, because two rows of the source would then become one on the target.
   */
  substitute(collation: string, use: 'key' | 'other'): string {
    const name = normalize(collation);
    const [charset = ''] = name.split('_');
    const exact = exactSubstitutes(charset, name);
    const candidates = use === 'key' ? exact : [...similarSubstitutes(charset, name), ...exact, `${charset}_bin`];
    const found = [name, ...candidates].find((candidate) => this.#names.has(candidate));
    if (found) return this.#names.get(found) ?? found;
    throw new Fault({
      kind: 'fatal',
      code: COLLATION_MISSING,
      message: `The target has no collation that can stand in for the source's ${collation}.`,
      next: 'Create the table, or the database, on the target yourself.',
      recovery: 'resume',
    });
  }
}

/** The default collation of the connection's database, or null if that has been dropped. */
export async function databaseCollation(connection: Connection): Promise<string | null> {
  const [row] = await connection.textRows(`SELECT DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA
    WHERE SCHEMA_NAME = ${quoteText(connection.wire.address.database)}`);
  return row?.[0] ?? null;
}
