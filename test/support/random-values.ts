import type { Database } from './database.ts';

// Seeded tables and SQL literals for every type and charset that a server has. Shares no code with the product.

/** Run this in the session that inserts the rows: some are zero dates, or invalid ENUM values. */
export const RANDOM_SESSION = "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'";

export interface RandomTable {
  name: string;
  createSql: string;
  /** Unquoted. The first is `id`, the primary key. */
  columns: string[];
  /** One SQL expression for each column. Ids count up from 1. */
  randomRow(): string[];
  /** An INSERT of this many new rows. */
  insertSql(rows: number): string;
  /** An UPDATE that gives one row new values. */
  updateSql(id: number): string;
}

/** A column's type, and what makes an SQL expression for it. */
type RandomColumn = [type: string, value: () => string];

export class Dice {
  #state: number;

  constructor(seed: number) {
    this.#state = seed;
  }

  /** From 0 to `limit` - 1. */
  below(limit: number): number {
    this.#state = (this.#state + 0x9e3779b9) | 0;
    let mixed = Math.imul(this.#state ^ (this.#state >>> 16), 0x21f0aaad);
    mixed = Math.imul(mixed ^ (mixed >>> 15), 0x735a2d97);
    return Math.floor((((mixed ^ (mixed >>> 15)) >>> 0) / 2 ** 32) * limit);
  }

  pick<T>(items: readonly T[]): T {
    return items[this.below(items.length)];
  }

  /** One time in three, an edge value. */
  edgeOr<T>(edges: readonly T[], other: () => T): T {
    return this.below(3) === 0 ? this.pick(edges) : other();
  }

  list<T>(length: number, item: () => T): T[] {
    return Array.from({ length }, item);
  }

  /** Rich in the bytes that quoting and padding care about. */
  bytes(length: number): Buffer {
    return Buffer.from(this.list(length, () => this.edgeOr([0, 0x20, 0x27, 0x5c, 0xff], () => this.below(256))));
  }

  digits(length: number): string {
    return this.list(length, () => this.edgeOr([0, 9], () => this.below(10))).join('');
  }

  /** Of any size up to this many bits. */
  bits(bits: number): bigint {
    return BigInt(`0x${this.bytes(8).toString('hex')}`) >> BigInt(64 - this.edgeOr([bits], () => 1 + this.below(bits)));
  }

  shuffled<T>(items: readonly T[]): T[] {
    const keyed = items.map((item) => ({ item, key: this.below(2 ** 30) }));
    return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
  }
}

const hex = (bytes: Buffer) => `x'${bytes.toString('hex')}'`;
const utf8 = (text: string) => `_utf8mb4 ${hex(Buffer.from(text))}`;
const pad = (number: number, width = 2) => String(number).padStart(width, '0');

function integer(dice: Dice, bits: number, unsigned: boolean): string {
  const size = 1n << BigInt(bits);
  const offset = dice.edgeOr([0n, 1n, size / 2n - 1n, size / 2n, size - 1n], () => dice.bits(bits));
  return String(unsigned ? offset : BigInt.asIntN(bits, dice.below(2) ? offset : -offset));
}

function decimal(dice: Dice, precision: number, scale: number, signs = ['', '-']): string {
  const digits = dice.edgeOr(['0', '1', '9'.repeat(precision)], () => dice.digits(1 + dice.below(precision)));
  const padded = digits.replace(/^0+/, '').padStart(scale + 1, '0');
  return dice.pick(signs) + (scale === 0 ? padded : `${padded.slice(0, -scale)}.${padded.slice(-scale)}`);
}

const FLOAT_EDGES = [0, -0, 0.1, 16777216, 3.4028234663852886e38, 1.401298464324817e-45, -1e-60];
const DOUBLE_EDGES = [0, -0, 0.1 + 0.2, 1e15, 1e21, 1e-7, 1e-15, 2 ** 53, Number.MAX_VALUE, Number.MIN_VALUE];

function approximate(dice: Dice, single: boolean): string {
  const anyBits = () => (single ? dice.bytes(4).readFloatLE() : dice.bytes(8).readDoubleLE());
  const everyday = () => Number(`${dice.pick(['', '-'])}${dice.digits(1 + dice.below(17))}e${dice.below(44) - 34}`);
  const number = dice.edgeOr(single ? FLOAT_EDGES : DOUBLE_EDGES, dice.below(2) ? anyBits : everyday);
  return Object.is(number, -0) ? '-0e0' : (Number.isFinite(number) ? number : 1).toExponential();
}

function numberColumns(dice: Dice): RandomColumn[] {
  const widths = { TINYINT: 8, SMALLINT: 16, MEDIUMINT: 24, INT: 32, BIGINT: 64 };
  const precisions = dice.list(6, () => 1 + dice.below(65));
  const decimals = [
    [65, 30],
    [65, 0],
    [30, 30],
    [1, 0],
    [10, 2],
    [18, 9],
  ];
  decimals.push(...precisions.map((precision) => [precision, dice.below(Math.min(precision, 30) + 1)]));
  return [
    ...Object.entries(widths).flatMap(([type, bits]): RandomColumn[] =>
      ['', ' UNSIGNED', ' ZEROFILL'].map((sign) => [type + sign, () => integer(dice, bits, sign !== '')]),
    ),
    ...[1, 8, 9, 33, 64, 1 + dice.below(64)].map(
      (bits): RandomColumn => [`BIT(${bits})`, () => integer(dice, bits, true)],
    ),
    ...decimals.map(([m, d]): RandomColumn => [`DECIMAL(${m},${d})`, () => decimal(dice, m, d)]),
    ['DECIMAL(12,3) ZEROFILL', () => decimal(dice, 12, 3, [''])],
    ['YEAR', () => String(dice.edgeOr([0, 1901, 2000, 2155], () => 1901 + dice.below(255)))],
    ['FLOAT', () => approximate(dice, true)],
    ['FLOAT ZEROFILL', () => approximate(dice, true).replace(/^-/, '')],
    ['FLOAT(12,3)', () => decimal(dice, 12, 4)],
    ['DOUBLE', () => approximate(dice, false)],
    ['DOUBLE(22,5)', () => decimal(dice, 22, 6)],
  ];
}

const clock = (dice: Dice, hours: number) => `${pad(dice.below(hours))}:${pad(dice.below(60))}:${pad(dice.below(60))}`;

const fraction = (dice: Dice, scale: number) =>
  scale === 0 ? '' : `.${dice.edgeOr(['0', '1'.padStart(scale, '0'), '9'.repeat(scale)], () => dice.digits(scale))}`;

function date(dice: Dice): string {
  const any = () => `${pad(1 + dice.below(9999), 4)}-${pad(dice.below(13))}-${pad(dice.below(32))}`;
  return dice.edgeOr(['0000-00-00', '0000-01-01', '2031-00-00', '2023-02-31', '1970-01-01', '9999-12-31'], any);
}

function time(dice: Dice, scale: number): string {
  const any = () =>
    dice.edgeOr(['00:00:00', '00:00:01'], () => clock(dice, dice.pick([24, 838]))) + fraction(dice, scale);
  return dice.pick(['', '-']) + dice.edgeOr(['838:59:59', '00:00:00'], any);
}

function timestamp(dice: Dice, scale: number): string {
  const seconds = dice.edgeOr([0, 1, 951_868_799, 951_868_800, 2 ** 31 - 1], () => dice.below(2 ** 31));
  if (seconds === 0) return '0000-00-00 00:00:00';
  return new Date(seconds * 1000).toISOString().slice(0, 19).replace('T', ' ') + fraction(dice, scale);
}

const datetime = (dice: Dice, scale: number) =>
  `${date(dice)} ${dice.edgeOr(['00:00:00', '23:59:59'], () => clock(dice, 24))}${fraction(dice, scale)}`;

function timeColumns(dice: Dice): RandomColumn[] {
  const ofScale = (scale: number): RandomColumn[] => [
    [`TIME(${scale})`, () => `'${time(dice, scale)}'`],
    [`DATETIME(${scale})`, () => `'${datetime(dice, scale)}'`],
    [`TIMESTAMP(${scale}) NULL`, () => `'${timestamp(dice, scale)}'`],
  ];
  return [['DATE', () => `'${date(dice)}'`], ...[0, 1, 2, 3, 4, 5, 6].flatMap(ofScale)];
}

/** At most `max`, mostly short, and often where a length needs a second byte. */
const length = (dice: Dice, max: number) =>
  Math.min(
    max,
    dice.edgeOr([0, 1, 255, 256, 300], () => dice.below(12)),
  );

function binaryColumns(dice: Dice): RandomColumn[] {
  const sizes = { 'BINARY(0)': 0, 'BINARY(4)': 4, 'BINARY(16)': 16, 'BINARY(255)': 255, 'VARBINARY(255)': 255 };
  const large = { 'VARBINARY(256)': 256, TINYBLOB: 255, BLOB: 999, MEDIUMBLOB: 999, LONGBLOB: 999 };
  const point = () => `${dice.below(170) - 85}.${dice.digits(12)} ${dice.below(170) - 85}.${dice.digits(3)}`;
  const shapes = {
    POINT: () => `POINT(${point()})`,
    LINESTRING: () => `LINESTRING(${dice.list(3, point)})`,
    POLYGON: () => `POLYGON((0 0,${dice.list(2, point)},0 0))`,
    MULTIPOINT: () => `MULTIPOINT(${dice.list(2, point)})`,
    MULTILINESTRING: () => `MULTILINESTRING((${dice.list(2, point)}))`,
    MULTIPOLYGON: () => `MULTIPOLYGON(((0 0,${dice.list(2, point)},0 0)))`,
    GEOMETRYCOLLECTION: () => `GEOMETRYCOLLECTION(POINT(${point()}))`,
  };
  const geometry = (shape: () => string) => `ST_GeomFromText('${shape()}', ${dice.pick([0, 3857, 4326])})`;
  return [
    ...Object.entries({ ...sizes, ...large }).map(
      ([type, max]): RandomColumn => [type, () => hex(dice.bytes(length(dice, max)))],
    ),
    ...Object.entries(shapes).map(([type, shape]): RandomColumn => [type, () => geometry(shape)]),
    ['GEOMETRY', () => geometry(dice.pick(Object.values(shapes)))],
  ];
}

function labelColumns(dice: Dice): RandomColumn[] {
  const numbered = (count: number) => Array.from({ length: count }, (_, index) => `'v${index}'`).join();
  return [
    [`ENUM(${numbered(300)})`, () => String(dice.edgeOr([0, 255, 256, 300], () => dice.below(301)))],
    ["ENUM('2','','0','it''s','a\\\\b','a,b','NULL')", () => String(dice.below(8))],
    ["SET('1','','it''s','4')", () => String(dice.below(16))],
    ...[8, 9, 17, 33, 64].map((count): RandomColumn => [`SET(${numbered(count)})`, () => integer(dice, count, true)]),
  ];
}

const SAMPLE = [...'aZ09 \'"\\%_?,\0\n\t\x1a\x7féßÅñ€ΩЖжשعไაԱłşž한글日本語表能ソ중国①\u2028\ufeff\ufffd🚀𠀀'];

const sampleText = (dice: Dice) => dice.list(length(dice, 300), () => dice.pick(SAMPLE)).join('');

function plainJson(dice: Dice, depth: number): string {
  const items = () => dice.list(dice.below(5), () => plainJson(dice, depth - 1));
  const leaves = [
    () => dice.pick(['null', 'true', 'false', '"2031-05-06"', '"base64:type15:YQ=="']),
    () => integer(dice, dice.pick([16, 32, 64]), dice.below(2) === 0),
    () => decimal(dice, 8, 2),
    () => JSON.stringify(sampleText(dice)),
  ];
  const key = () => JSON.stringify(sampleText(dice).toWellFormed());
  const containers = [() => `[${items()}]`, () => `{${items().map((item) => `${key()}: ${item}`)}}`];
  return dice.pick(depth > 0 && dice.below(3) > 0 ? containers : leaves)();
}

/** With leaves of every type that MySQL keeps inside a document. */
export function typedJson(dice: Dice, depth: number): string {
  const column = (type: string, value: string) =>
    `(SELECT CAST(c AS JSON) FROM JSON_TABLE(JSON_ARRAY(${value}), '$[*]' COLUMNS (c ${type} PATH '$')) AS one)`;
  const blobTypes = ['TINYBLOB', 'BLOB', 'MEDIUMBLOB', 'LONGBLOB', 'BINARY(255)'];
  const leaves = [
    () => `CAST(CONVERT(${utf8(plainJson(dice, 1))} USING utf8mb4) AS JSON)`,
    () => `CAST(${integer(dice, 64, false)} AS SIGNED)`,
    () => `CAST(${integer(dice, dice.pick([16, 32, 64]), true)} AS UNSIGNED)`,
    () => approximate(dice, false),
    () => approximate(dice, false),
    () =>
      dice.pick(
        [
          [65, 30],
          [12, 2],
          [5, 0],
        ].map(([m, d]) => `CAST(${decimal(dice, m, d)} AS DECIMAL(${m},${d}))`),
      ),
    () => `DATE'${date(dice)}'`,
    () => `TIME'${time(dice, 6)}'`,
    () => `TIMESTAMP'${datetime(dice, 6)}'`,
    () => column('TIMESTAMP(6)', `'${timestamp(dice, 6)}'`),
    () => hex(dice.bytes(length(dice, 300))),
    () => column(dice.pick(blobTypes), hex(dice.bytes(length(dice, 255)))),
    () => dice.pick([9, 64].map((bits) => column(`BIT(${bits})`, integer(dice, bits, true)))),
  ];
  if (depth === 0 || dice.below(4) === 0) return `CAST(${dice.pick(leaves)()} AS JSON)`;
  const items = dice.list(dice.below(5), () => typedJson(dice, depth - 1));
  return dice.below(2)
    ? `JSON_ARRAY(${items})`
    : `JSON_OBJECT(${items.map((item) => `${utf8(sampleText(dice))}, ${item}`)})`;
}

function flavorColumns(dice: Dice, version: string): RandomColumn[] {
  const [major, minor] = version.split('.').map(Number);
  const json: RandomColumn = ['JSON', () => utf8(plainJson(dice, 3))];
  if (!version.includes('MariaDB')) {
    const vector: RandomColumn = [
      'VECTOR(3)',
      () => `STRING_TO_VECTOR('[${dice.list(3, () => decimal(dice, 6, 2))}]')`,
    ];
    return [json, ['JSON', () => typedJson(dice, 3)], ...(major >= 9 ? [vector] : [])];
  }
  const squeezable = () => `REPEAT(${hex(dice.bytes(length(dice, 5)))}, ${dice.pick([1, 50])})`;
  const uuid = () =>
    `'${hex(dice.bytes(16))
      .slice(2, -1)
      .replace(/^(.{12}).(...)./, `$1${dice.pick([1, 4, 7])}$2a`)}'`;
  const recent: RandomColumn[] = [
    ['UUID', uuid],
    ['INET4', () => hex(dice.bytes(4))],
  ];
  return [
    json,
    ['INET6', () => hex(dice.bytes(16))],
    ['VARBINARY(254) COMPRESSED', squeezable],
    ['VARBINARY(255) COMPRESSED', squeezable],
    ['BLOB COMPRESSED', squeezable],
    ['TEXT COMPRESSED CHARSET utf8mb4', () => utf8(sampleText(dice))],
    ...(major * 100 + minor >= 1010 ? recent : []),
  ];
}

/** The server says which characters a charset has: those of the sample, and random bytes that are well formed. */
async function charsetColumns(db: Database, dice: Dice, charset: string, maxLength: number): Promise<RandomColumn[]> {
  const converted = SAMPLE.map((character) => `CONVERT(${utf8(character)} USING ${charset})`);
  const [sample] = await db.rows(`SELECT ${converted.map((sql) => `HEX(${sql})`)}`);
  const high = () =>
    Buffer.from(dice.list(1 + dice.below(maxLength), () => dice.edgeOr([0x5c], () => 128 + dice.below(128))));
  const guesses = dice.list(150, high).map((bytes) => `CONVERT(${hex(bytes)} USING ${charset})`);
  const [guessed] = await db.rows(`SELECT ${guesses.map((sql) => `IF(CHAR_LENGTH(${sql}) = 1, HEX(${sql}), NULL)`)}`);
  const wellFormed = guessed.filter(Boolean);
  const character = () => dice.pick(wellFormed.length > 0 && dice.below(2) ? wellFormed : sample);
  const text = (max: number) => () => `x'${dice.list(length(dice, max), character).join('')}'`;
  const missing = sample[SAMPLE.indexOf('?')];
  const letters = SAMPLE.filter((letter, index) => /^[À-\ud7ff]$/.test(letter) && sample[index] !== missing);
  const labels = ['a', 'b', 'c'].map((label) => `'${label}${dice.pick(letters) ?? ''}'`);
  const collations = await db.rows('SHOW COLLATION WHERE Charset = ?', [charset]);
  const of = () => `CHARSET ${charset} COLLATE ${dice.pick(collations.map(([name]) => name).sort())}`;
  return [
    [`CHAR(5) ${of()}`, text(5)],
    [`CHAR(130) ${of()}`, text(130)],
    [`VARCHAR(9) ${of()}`, text(9)],
    [`VARCHAR(300) ${of()}`, text(300)],
    [`${dice.pick(['TINYTEXT', 'TEXT', 'MEDIUMTEXT', 'LONGTEXT'])} ${of()}`, text(60)],
    [`ENUM(${labels}) ${of()}`, () => String(dice.below(4))],
    [`SET(${labels}) ${of()}`, () => String(dice.below(8))],
  ];
}

function table(dice: Dice, name: string, unordered: RandomColumn[]): RandomTable {
  const definitions = dice.shuffled(unordered);
  const columns = ['id', ...definitions.map((_, index) => `c${index}`)];
  const values = () => definitions.map(([, value]) => (dice.below(10) === 0 ? 'NULL' : value()));
  let lastId = 0;
  const randomRow = () => [String(++lastId), ...values()];
  const body = definitions.map(([type], index) => `c${index} ${type}`).join(', ');
  return {
    name,
    columns,
    createSql: `CREATE TABLE ${name} (id INT PRIMARY KEY, ${body})`,
    randomRow,
    insertSql: (rows) => `INSERT INTO ${name} VALUES ${dice.list(rows, () => `(${randomRow()})`)}`,
    updateSql: (id) => `UPDATE ${name} SET ${values().map((value, index) => `c${index} = ${value}`)} WHERE id = ${id}`,
  };
}

const CHARSETS_PER_TABLE = 6;

/** Tables that between them have every type and charset of `db`'s server. Nothing is created. */
export async function everyTypeTables(db: Database, seed: number): Promise<RandomTable[]> {
  const dice = new Dice(seed);
  const tables = [
    table(dice, 'numbers', numberColumns(dice)),
    table(dice, 'times', timeColumns(dice)),
    table(dice, 'bytes', [...binaryColumns(dice), ...labelColumns(dice)]),
    // A neighbour of each family shows whether these take the right entries from the table map's lists.
    table(dice, 'specials', [
      ...flavorColumns(dice, await db.value('SELECT VERSION()')),
      ['VARCHAR(9) CHARSET latin1', () => hex(dice.bytes(3))],
      ['POINT', () => 'POINT(1, 2)'],
      ['INT UNSIGNED', () => integer(dice, 32, true)],
    ]),
  ];
  const listed = await db.rows('SELECT character_set_name, maxlen FROM information_schema.character_sets ORDER BY 1');
  const charsets = dice.shuffled(listed.filter(([charset]) => charset !== 'binary'));
  for (let first = 0; first < charsets.length; first += CHARSETS_PER_TABLE) {
    const columns: RandomColumn[] = [];
    for (const [charset, maxLength] of charsets.slice(first, first + CHARSETS_PER_TABLE)) {
      columns.push(...(await charsetColumns(db, dice, charset, Number(maxLength))));
    }
    tables.push(table(dice, `texts${first / CHARSETS_PER_TABLE}`, columns));
  }
  return tables;
}
