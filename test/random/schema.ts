export type Random = (limit: number) => number;

export const oneOf = <T>(random: Random, items: readonly T[]): T => items[random(items.length)];

export const TABLES = ['t0', 't1', 't2', 't3', 't4'];

const DELETE_RULES = ['CASCADE', 'CASCADE', 'CASCADE', 'SET NULL', 'RESTRICT'];
const UPDATE_RULES = ['CASCADE', 'CASCADE', 'SET NULL', 'RESTRICT'];
const GENERATED = ['n * 2 + 1', "CONCAT(n, ' €')", "CONCAT('it''s ', n % 3)", 'LENGTH(note)'];

/** The child's column for each column that can be referred to. */
const REFERRING = { id: 'up', code: 'up_code', twice: 'up_twice' };

export function foreignKey(random: Random, table: string, name: string): string {
  const at = TABLES.indexOf(table);
  // Mostly the table before, which makes long chains.
  const parent = oneOf(random, [TABLES[Math.max(0, at - 1)], TABLES[Math.max(0, at - 1)], TABLES[random(at + 1)]]);
  const referred = oneOf(random, ['id', 'id', 'code', 'twice']);
  // InnoDB refuses to cascade an update into its own table.
  const onUpdate = parent === table ? 'RESTRICT' : oneOf(random, UPDATE_RULES);
  return `CONSTRAINT ${name} FOREIGN KEY (${REFERRING[referred]}) REFERENCES ${parent} (${referred})
    ON DELETE ${oneOf(random, DELETE_RULES)} ON UPDATE ${onUpdate}`;
}

export const generatedColumn = (random: Random, name: string): string =>
  `${name} VARCHAR(40) AS (${oneOf(random, GENERATED)}) ${oneOf(random, ['STORED', 'VIRTUAL'])}`;

export function createTable(random: Random, table: string): string {
  const parts = [
    'id INT PRIMARY KEY, code VARCHAR(8), n INT, note VARCHAR(20), twice INT AS (n * 2) STORED',
    "state ENUM('open', 'shut'), flags SET('a', 'b'), up INT, up_code VARCHAR(8), up_twice INT",
    'UNIQUE (code), UNIQUE (twice)',
    ...(random(2) ? [generatedColumn(random, 'shown')] : []),
    ...(random(4) ? [] : ['UNIQUE (state, note)']),
    ...(table === TABLES[0] && random(3) ? [] : [foreignKey(random, table, `${table}_first`)]),
  ];
  return `CREATE TABLE ${table} (${parts.join(', ')}) CHARSET utf8mb4 COLLATE utf8mb4_general_ci`;
}
