import { LEASE_TABLE } from '../../../model/settings.ts';
import type { Upstream } from '../../../model/table.ts';
import { type Bytes, type Row, utf8Text } from '../../../model/value.ts';
import { chunks } from '../../../runtime/waiting.ts';
import type { Connection } from '../client/connection.ts';
import { hasErrno, NO_SUCH_TABLE, ServerFault } from '../client/errors.ts';
import { quoteBytes, quoteName, quoteText } from '../client/sql.ts';
import { printedTokens } from '../ddl/tokens.ts';
import { hexLiteral, hidesLabels, probeLabels, TABLE_CHANGED } from './labels.ts';
import { foreignKeyRule, isForeignKey, parseDefinition, readConstraint } from './table-definition.ts';
import { readUpstream, ruleActs } from './upstream-keys.ts';

const SELECT_DENIED = [1142, 1143];
/** No table has this name, so only a grant on the whole database covers it. */
const NO_TABLE = '_tandem_probe';

/** PREPARE checks the privilege for every column, and runs nothing. */
async function isDenied(connection: Connection, table: string): Promise<boolean> {
  try {
    await connection.run(`PREPARE tandem_probe FROM ${quoteBytes(`SELECT * FROM ${quoteName(table)}`)}`);
    return false;
  } catch (error) {
    if (!(error instanceof ServerFault) || error.kind === 'transient') throw error;
    return hasErrno(error, ...SELECT_DENIED);
  }
}

/** The tables in which the user may not read every column. information_schema silently omits such columns. */
async function unreadableTables(connection: Connection, tables: readonly Bytes[]): Promise<Bytes[]> {
  if (tables.length === 0 || !(await isDenied(connection, NO_TABLE))) return [];
  const unreadable: Bytes[] = [];
  for (const table of tables) if (await isDenied(connection, utf8Text(table))) unreadable.push(table);
  return unreadable;
}

/** One table's raw rows from information_schema. Each row starts with the table's name. */
export interface TableFacts {
  /** Type, engine, and why the server cannot open it. */
  readonly table: Row;
  /** Position, name, data type, type, charset, collation, octets, scale, nullable, default, extra, expression. */
  readonly columns: Row[];
  /** Position, index, column, prefix, not unique. */
  readonly uniqueParts: Row[];
  /** The same, of the first column of each index that is not unique. */
  readonly plainParts: Row[];
  /** Position, constraint, column, the parent's database if it is another, parent, parent column. */
  readonly foreignParts: Row[];
  /** Constraint, delete rule, update rule. */
  readonly foreignRules: Row[];
  /** Column, then its true labels. Only for columns whose printed type hides them. */
  readonly labels: Row[];
  /** Name, body. */
  readonly triggers: Row[];
  /** Whether the user may not read some of its columns. */
  unreadable?: true;
  /** Only where a cascade comes from another database. */
  upstream?: Upstream;
}

/** By the table's name, in UTF-8. */
type FactsByTable = Map<Bytes, TableFacts>;

// MariaDB leaves out a table that it could not lock, and only warns.
const SKIPPED_TABLE = [1205, 1213, 1317, 1684, 1969];
const LOCK_WAIT_TIMEOUT = 1205;
const MOST_NAMES_IN_A_FILTER = 200;

async function completeRows(connection: Connection, sql: Bytes): Promise<Row[]> {
  const [result] = await connection.run(sql);
  if (result && result.warnings > 0) {
    const warnings = await connection.textRows('SHOW WARNINGS');
    const skipped = warnings.find(([, errno]) => SKIPPED_TABLE.includes(Number(errno)));
    if (skipped) throw new ServerFault(LOCK_WAIT_TIMEOUT, skipped[2] ?? '', connection.wire.address);
  }
  return result?.rows ?? [];
}

async function addTables(connection: Connection, tables: FactsByTable, filter: Bytes): Promise<void> {
  const sql = `SELECT TABLE_NAME, TABLE_TYPE, ENGINE, IF(ENGINE IS NULL, TABLE_COMMENT, NULL) FROM information_schema.TABLES
      WHERE TABLE_SCHEMA = ${quoteText(connection.wire.address.database)} ${filter}`;
  for (const table of await completeRows(connection, sql)) {
    const [name, type] = table;
    if (!name || name === LEASE_TABLE || (type !== 'BASE TABLE' && type !== 'SYSTEM VERSIONED')) continue;
    tables.set(name, {
      table,
      columns: [],
      uniqueParts: [],
      plainParts: [],
      foreignParts: [],
      foreignRules: [],
      labels: [],
      triggers: [],
    });
  }
}

/** Lists the base tables, without details. An `expected` table that is not listed is looked up again by name. */
export async function listTables(
  connection: Connection,
  expected: Iterable<Bytes>,
  only: Bytes | null = null,
): Promise<FactsByTable> {
  const tables: FactsByTable = new Map();
  const list = (filter: Bytes) => addTables(connection, tables, filter);
  await list(only === null ? '' : amongNames('TABLE_NAME', [only]));
  // MariaDB lists a folder without a lock, and so misses a table in the middle of a swap by RENAME.
  for (const name of expected) if (!tables.has(name)) await list(`AND TABLE_NAME = ${quoteBytes(name)}`);
  return tables;
}

type Field = Exclude<keyof TableFacts, 'table' | 'upstream' | 'unreadable'>;

/** Narrows a query of information_schema to these tables, and perhaps some others. */
export function amongNames(column: Bytes, names: readonly Bytes[]): Bytes {
  // MariaDB then opens that table alone, and does not list the folder.
  if (names.length === 1) return `AND ${column} = ${quoteBytes(names[0] ?? '')}`;
  // By bytes: MariaDB would fold a list of 't' and 'T' into one name.
  return names.length > MOST_NAMES_IN_A_FILTER ? '' : `AND CAST(${column} AS BINARY) IN (${names.map(hexLiteral)})`;
}

/** Gives a function that adds a query's rows to the facts of the tables that they name. */
function collector(connection: Connection, tables: FactsByTable) {
  const names = [...tables.keys()];
  return async (field: Field, sql: Bytes, nameColumn: Bytes = 'TABLE_NAME') => {
    for (const row of await completeRows(connection, `${sql} ${amongNames(nameColumn, names)}`))
      tables.get(row[0] ?? '')?.[field].push(row);
  };
}

async function readColumnsAndIndexes(connection: Connection, tables: FactsByTable): Promise<void> {
  const database = quoteText(connection.wire.address.database);
  const collect = collector(connection, tables);
  await collect(
    'columns',
    `SELECT TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME,
      CHARACTER_OCTET_LENGTH, COALESCE(DATETIME_PRECISION, NUMERIC_SCALE), IS_NULLABLE, COLUMN_DEFAULT, EXTRA,
      GENERATION_EXPRESSION
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ${database}`,
  );
  await collect(
    'uniqueParts',
    `SELECT TABLE_NAME, SEQ_IN_INDEX, INDEX_NAME, COLUMN_NAME, SUB_PART, NON_UNIQUE
    FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = ${database} AND (NON_UNIQUE = 0 OR SEQ_IN_INDEX = 1)`,
  );
  for (const [name, facts] of tables) {
    facts.columns.sort(byPosition);
    for (const part of facts.uniqueParts.splice(0)) facts[part[5] === '0' ? 'uniqueParts' : 'plainParts'].push(part);
    for (const parts of [facts.uniqueParts, facts.plainParts]) parts.sort(byNameAndPosition);
    await readHiddenLabels(connection, name, facts);
  }
}

/** Reads the columns and indexes of tables that the caller's transaction has used, which blocks DDL on them. */
export async function readHeldTables(connection: Connection, names: readonly Bytes[]): Promise<FactsByTable> {
  const held: FactsByTable = new Map();
  // Without a filter, the queries would also wait for DDL on other tables.
  for (const some of chunks(names, MOST_NAMES_IN_A_FILTER)) {
    const tables: FactsByTable = new Map();
    await addTables(connection, tables, amongNames('TABLE_NAME', some));
    if (tables.size > 0) await readColumnsAndIndexes(connection, tables);
    for (const [name, facts] of tables) held.set(name, facts);
  }
  return held;
}

/** Fills in the listed tables. The queries share no snapshot, so the caller must confirm any change. */
export async function readDetails(connection: Connection, tables: FactsByTable): Promise<void> {
  if (tables.size === 0) return;
  const database = quoteText(connection.wire.address.database);
  const collect = collector(connection, tables);
  await readColumnsAndIndexes(connection, tables);
  await collect(
    'triggers',
    `SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME, ACTION_STATEMENT
    FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = ${database}`,
    'EVENT_OBJECT_TABLE',
  );
  await collect(
    'foreignParts',
    `SELECT TABLE_NAME, ORDINAL_POSITION, CONSTRAINT_NAME, COLUMN_NAME,
      IF(HEX(REFERENCED_TABLE_SCHEMA) = HEX(TABLE_SCHEMA), NULL, REFERENCED_TABLE_SCHEMA),
      REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
    FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = ${database} AND REFERENCED_TABLE_NAME IS NOT NULL`,
  );
  if (connection.server.flavor === 'mariadb') await readPrintedRules(connection, tables);
  else {
    await collect(
      'foreignRules',
      `SELECT TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE
      FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = ${database}`,
    );
  }
  const unreadable = new Set(await unreadableTables(connection, [...tables.keys()]));
  const upstreams = new Map<string, Upstream>();
  for (const [name, facts] of tables) {
    if (unreadable.has(name)) facts.unreadable = true;
    facts.foreignParts.sort(byNameAndPosition);
    for (const rows of [facts.foreignRules, facts.triggers]) rows.sort((a, b) => byCell(a, b, 1));
    const parents = foreignParents(facts);
    if (parents.length === 0) continue;
    facts.upstream = upstreams.get(`${parents}`) ?? (await readUpstream(connection, parents));
    upstreams.set(`${parents}`, facts.upstream);
  }
}

function foreignParents({ foreignParts, foreignRules }: TableFacts) {
  return foreignParts.flatMap(([, , constraint, , database, table]) => {
    const [, , onDelete, onUpdate] = foreignRules.find((rules) => rules[1] === constraint) ?? [];
    return database && table && (ruleActs(onDelete) || ruleActs(onUpdate)) ? [[database, table] as const] : [];
  });
}

const byPosition = (a: Row, b: Row): number => Number(a[1]) - Number(b[1]);

const byNameAndPosition = (a: Row, b: Row): number => byCell(a, b, 2) || byPosition(a, b);

const byCell = (a: Row, b: Row, at: number): number => (a[at] === b[at] ? 0 : (a[at] ?? '') < (b[at] ?? '') ? -1 : 1);

/** MariaDB hides REFERENTIAL_CONSTRAINTS from a user with only SELECT, so this reads SHOW CREATE TABLE in batches. */
async function readPrintedRules(connection: Connection, tables: FactsByTable): Promise<void> {
  const children = [...tables].filter(([, facts]) => facts.foreignParts.length > 0).map(([name]) => name);
  for (const some of chunks(children, MOST_NAMES_IN_A_FILTER)) {
    const shows = some.map((name) => `SHOW CREATE TABLE ${quoteName(utf8Text(name))};`);
    const block = `BEGIN NOT ATOMIC DECLARE CONTINUE HANDLER FOR ${NO_SUCH_TABLE}, 1142 BEGIN END; ${shows.join(' ')} END`;
    for (const [name, sql] of (await connection.run(block)).flatMap((result) => result.rows)) {
      for (const clause of parseDefinition(printedTokens(sql ?? '', connection.server)).clauses.filter(isForeignKey)) {
        const rules = [foreignKeyRule(clause, 'DELETE'), foreignKeyRule(clause, 'UPDATE')];
        tables.get(name ?? '')?.foreignRules.push([name ?? '', readConstraint(clause)?.name ?? '', ...rules]);
      }
    }
  }
}

async function readHiddenLabels(connection: Connection, table: Bytes, facts: TableFacts): Promise<void> {
  for (const [, , name, , type, charset] of facts.columns) {
    if (!name || !type || !hidesLabels(type, charset)) continue;
    try {
      const labels = await probeLabels(connection, { table: utf8Text(table), name: utf8Text(name), type });
      if (labels) facts.labels.push([table, name, ...labels]);
    } catch (error) {
      if (!hasErrno(error, ...TABLE_CHANGED, 1142, 1143)) throw error;
    }
  }
}
