import type { Database } from '../support/database.ts';
import { foreignKey, generatedColumn, oneOf, type Random, TABLES } from './schema.ts';

/** Duplicates, and a parent that is missing or in use, or a cascade that goes too deep. */
const REFUSED_WRITES = [1062, 1451, 1452, 1761, 1762, 1296, 3008];
/** Also a key that exists or is needed, and a table that others refer to. */
const REFUSED_STATEMENTS = [...REFUSED_WRITES, 1553, 1701];
const ROWS = 14;

/** Random writes and schema changes on the tables of `schema.ts`. It remembers what the source accepted. */
export class Workload {
  readonly statements: string[] = [];
  readonly #source: Database;
  readonly #random: Random;
  #names = 0;

  constructor(source: Database, random: Random) {
    this.#source = source;
    this.#random = random;
  }

  async write(): Promise<void> {
    const random = this.#random;
    const table = oneOf(random, TABLES);
    // Far apart, so that they fall into several lanes.
    const id = () => random(ROWS) * 1000;
    const code = () => `'${oneOf(random, ['c', 'C'])}${random(ROWS)}'`;
    const labels = () => `state = ${1 + random(2)}, flags = ${random(4)}`;
    const parents = () => `up = ${id()}, up_code = ${code()}, up_twice = ${random(ROWS) * 2}`;
    const row = () =>
      `SET id = ${id()}, code = ${code()}, n = ${random(ROWS)}, note = '${random(9)}', ${labels()}, ${parents()}`;
    const update = (cells: string) => `UPDATE ${table} SET ${cells} WHERE id = ${id()}`;
    const choices = [
      ...Array.from({ length: 9 }, () => () => `INSERT INTO ${table} ${row()}`),
      () => `INSERT INTO ${table} (id, code, n) VALUES (${id()}, ${code()}, ${random(ROWS)})`,
      () => `REPLACE INTO ${table} ${row()}`,
      () => `DELETE FROM ${table} WHERE id = ${id()}`,
      () => update(labels()),
      () => update(parents()),
      () => update(parents()),
      () => update(`id = ${id()}`),
      () => update(`code = ${oneOf(random, [code(), 'NULL'])}`),
      () => update(`n = ${random(ROWS)}`),
    ];
    await this.#run(oneOf(random, choices)(), REFUSED_WRITES);
  }

  async changeSchema(): Promise<void> {
    const random = this.#random;
    const table = oneOf(random, TABLES);
    const name = `x${++this.#names}`;
    const columns = new Map(await this.#source.rows(`SHOW COLUMNS FROM ${table}`));
    const added = [...columns.keys()].find((column) => /^x\d/.test(column));
    const key = await this.#source.value(
      'SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() AND TABLE_NAME = ? ORDER BY 1',
      [table],
    );
    const withLabel = (column: string) => {
      const [, kind, list] = /^(\w+)\((.*)\)$/.exec(String(columns.get(column)));
      const labels = list.split(',');
      return `MODIFY ${column} ${kind}(${labels.toSpliced(random(labels.length + 1), 0, `'${name}'`)})`;
    };
    const clause = oneOf(random, [
      () => withLabel('state'),
      () => withLabel('flags'),
      () => `ADD ${name} INT NOT NULL DEFAULT ${random(9)} ${oneOf(random, ['FIRST', 'AFTER code', ''])}`,
      () => `ADD ${generatedColumn(random, name)}`,
      () => (added ? `DROP ${added}` : `ADD ${name} CHAR(2)`),
      () => (added ? `RENAME COLUMN ${added} TO ${name}` : `ADD INDEX ${name} (note)`),
      () => `ADD UNIQUE ${name} (up, note)`,
      () => `ADD ${foreignKey(random, table, name)}`,
      () => (key ? `DROP FOREIGN KEY ${key}` : 'FORCE'),
      () => null,
    ])();
    const last = TABLES.at(-1);
    const replacing = [`TRUNCATE ${last}`, `RENAME TABLE ${table} TO away; RENAME TABLE away TO ${table}`];
    await this.#run(clause ? `ALTER TABLE ${table} ${clause}` : oneOf(random, replacing), REFUSED_STATEMENTS);
  }

  async #run(sql: string, refusals: number[]): Promise<void> {
    await this.#source.query(sql).then(
      () => this.statements.push(sql),
      (error) => refusals.includes(error.errno) || Promise.reject(new Error(`${sql}: ${error.errno} ${error.message}`)),
    );
  }
}
