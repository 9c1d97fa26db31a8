import Sqlite from 'better-sqlite3';
import { type ZodType, z } from 'zod';
import { Fault } from '../model/fault.ts';
import { MIGRATIONS } from './migrations.ts';
import { makePrivate } from './private-file.ts';

/** "TNDM": distinguishes Tandem's file from any other SQLite file. */
const APPLICATION_ID = 0x544e444d;

type Parameter = string | number | Buffer | null;

interface Options {
  readonly readonly?: boolean;
  readonly migrations?: readonly string[];
  /** Skips the integrity check on opening, so damage is found only when a query meets it. */
  readonly isLarge?: boolean;
}

/** The state file. Every commit is on disk when it returns, and every failure is a fault that names the file. */
export class Database {
  readonly #path: string;
  readonly #sqlite: Sqlite.Database;
  readonly #statements = new Map<string, Sqlite.Statement<Parameter[]>>();

  constructor(path: string, { readonly = false, migrations = MIGRATIONS, isLarge = false }: Options = {}) {
    this.#path = path;
    if (!readonly && path !== ':memory:' && path !== '') makePrivate(path);
    this.#sqlite = this.#guard(() => new Sqlite(path, { readonly }));
    try {
      if (!readonly) this.#guard(() => this.#migrate(migrations, isLarge));
    } catch (error) {
      this.#sqlite.close();
      throw error;
    }
  }

  /** Returns the number of rows changed. */
  run(sql: string, ...parameters: Parameter[]): number {
    return this.#guard(() => this.#prepare(sql).run(...parameters).changes);
  }

  all<Row>(sql: string, ...parameters: Parameter[]): Row[] {
    return this.#guard(() => this.#prepare(sql).all(...parameters) as Row[]);
  }

  get<Row>(sql: string, ...parameters: Parameter[]): Row | undefined {
    return this.#guard(() => this.#prepare(sql).get(...parameters) as Row | undefined);
  }

  transaction<T>(work: () => T): T {
    return this.#guard(this.#sqlite.transaction(work));
  }

  /** A transaction that does not wait for the disk. It survives a process crash. The next ordinary commit syncs it. */
  unsynced<T>(work: () => T): T {
    if (this.#sqlite.inTransaction) return work();
    this.#sqlite.exec('PRAGMA synchronous = NORMAL');
    try {
      return this.transaction(work);
    } finally {
      this.#sqlite.exec('PRAGMA synchronous = FULL');
    }
  }

  /** Runs work that commits many times, and waits for the disk once, at its end. The commits stay separate. */
  syncedOnce<T>(work: () => T): T {
    if (this.#sqlite.inTransaction) return work();
    const changes = () => this.get<{ count: number }>('SELECT total_changes() AS count')?.count;
    const before = changes();
    this.#sqlite.exec('PRAGMA synchronous = NORMAL');
    try {
      return work();
    } finally {
      this.#sqlite.exec('PRAGMA synchronous = FULL');
      // Any commit that writes a page takes the earlier ones to the disk.
      if (changes() !== before) this.#guard(() => this.#sqlite.exec(`PRAGMA application_id = ${APPLICATION_ID}`));
    }
  }

  parse<T>(schema: ZodType<T>, json: string): T {
    return this.#guard(() => schema.parse(JSON.parse(json)));
  }

  /** Reads the JSON `record` column of one row. A missing row gives the schema's defaults. */
  record<T>(schema: ZodType<T>, sql: string, ...parameters: Parameter[]): T {
    return this.parse(schema, this.get<{ record: string }>(sql, ...parameters)?.record ?? '{}');
  }

  close(): void {
    this.#sqlite.close();
  }

  #prepare(sql: string): Sqlite.Statement<Parameter[]> {
    let statement = this.#statements.get(sql);
    if (!statement) {
      // SQLite plans a statement anew each time that a bare parameter could affect its plan, which makes a lookup about
      // ten times slower. The plus sign changes no value. No statement has a question mark that is not a parameter.
      statement = this.#sqlite.prepare<Parameter[]>(sql.replaceAll('?', '+?'));
      this.#statements.set(sql, statement);
    }
    return statement;
  }

  #migrate(migrations: readonly string[], isLarge: boolean): void {
    const read = (pragma: string) => this.#sqlite.pragma(pragma, { simple: true });
    const version = Number(read('user_version'));
    const ours = read('application_id') === APPLICATION_ID || read('schema_version') === 0;
    if (!ours) throw this.#damaged('it belongs to another program');
    if (version > migrations.length) {
      throw new Fault({
        kind: 'fatal',
        code: 'state_too_new',
        message: `${this.#path} has format ${version}, and this Tandem knows formats up to ${migrations.length}.`,
        next: 'Run the newer Tandem that wrote it.',
      });
    }
    const verdict = isLarge ? 'ok' : read('quick_check(1)');
    if (verdict !== 'ok') throw this.#damaged(String(verdict).replaceAll('\n', ' '));
    this.#sqlite.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216');
    if (version === migrations.length) return;
    this.transaction(() => {
      for (const migration of migrations.slice(version)) this.#sqlite.exec(migration);
      this.#sqlite.exec(`PRAGMA user_version = ${migrations.length}; PRAGMA application_id = ${APPLICATION_ID}`);
    });
  }

  #guard<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      if (error instanceof z.ZodError || error instanceof SyntaxError) throw this.#damaged('a record cannot be read');
      if (!(error instanceof Sqlite.SqliteError)) throw error;
      if (/CORRUPT|NOTADB/.test(error.code)) throw this.#damaged(error.message);
      if (!/FULL|IOERR|CANTOPEN|READONLY|PERM/.test(error.code)) throw error;
      throw new Fault({
        kind: 'fatal',
        code: 'state_unwritable',
        message: `Cannot write ${this.#path}: ${error.message}. The disk may be full.`,
        next: 'Free some space or fix the permissions there. Nothing has been lost.',
        recovery: 'resume',
        cause: error,
      });
    }
  }

  #damaged(detail: string): Fault {
    return new Fault({
      kind: 'fatal',
      code: 'state_damaged',
      message: `The state file ${this.#path} is damaged: ${detail}.`,
      next: 'Restore its folder from a backup. Or move the folder away, start Tandem, and run `tandem resync NAME` for each pipeline.',
    });
  }
}
