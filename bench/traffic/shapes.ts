import { formatCount } from '../../src/model/text.ts';
import type { Database } from '../../test/support/database.ts';
import { repeat, spread } from './procedures.ts';
import type { Traffic } from './traffic.ts';

export function counterBesideText(source: Database, quick: boolean): Traffic {
  const [rows, count] = quick ? [200, 500] : [4000, 8000];
  return {
    description: `${formatCount(count)} updates of a counter beside a 32 KB text, in ${formatCount(rows)} rows`,
    tables: ['articles'],
    changes: count,
    fill: () =>
      source.query(`CREATE TABLE articles (id INT PRIMARY KEY, views INT, body MEDIUMTEXT);
        INSERT INTO articles SELECT seq, 0, REPEAT(MD5(seq), 1024) FROM seq_1_to_${rows}`),
    writeBacklog: () => repeat(source, count, `UPDATE articles SET views = views + 1 WHERE id = ${spread('v', rows)}`),
  };
}

const BULK_ROWS = 10_000;

const bulk =
  (verb: string, statement: string) =>
  (source: Database, quick: boolean): Traffic => {
    const count = quick ? 5 : 50;
    return {
      description: `${count} ${verb} of ${formatCount(BULK_ROWS)} rows each`,
      tables: ['items'],
      changes: count * BULK_ROWS,
      fill: () =>
        source.query(`CREATE TABLE items (id INT PRIMARY KEY, state INT, price DECIMAL(10,2), title VARCHAR(60));
          INSERT INTO items SELECT seq, 0, seq / 100, MD5(seq) FROM seq_1_to_${(count + 1) * BULK_ROWS}`),
      writeBacklog: () =>
        repeat(source, count, `${statement} WHERE id > (i - 1) * ${BULK_ROWS} AND id <= i * ${BULK_ROWS}`),
    };
  };

export const bulkUpdates = bulk('updates of one column', 'UPDATE items SET state = i');
export const bulkDeletes = bulk('deletes', 'DELETE FROM items');

export function shop(source: Database, quick: boolean): Traffic {
  const [customers, count] = quick ? [2000, 2000] : [50_000, 25_000];
  const uuid = (seed: string) =>
    `INSERT(INSERT(INSERT(INSERT(MD5(${seed}), 9, 0, '-'), 14, 0, '-'), 19, 0, '-'), 24, 0, '-')`;
  const [order, customer] = [uuid("CONCAT('o', i)"), uuid(spread('c', customers))];
  return {
    description: `${formatCount(count)} orders of 5 changes each, with CHAR(36) keys, a unique index, JSON and cascades`,
    tables: ['customers', 'orders', 'order_lines'],
    changes: count * 5,
    fill: () =>
      source.query(`CREATE TABLE customers (id CHAR(36) PRIMARY KEY, email VARCHAR(80) UNIQUE, spent INT, profile JSON);
        CREATE TABLE orders (id CHAR(36) PRIMARY KEY, customer CHAR(36), state VARCHAR(10), details JSON,
          FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE);
        CREATE TABLE order_lines (id CHAR(36) PRIMARY KEY, \`order\` CHAR(36), cents INT,
          FOREIGN KEY (\`order\`) REFERENCES orders (id) ON DELETE CASCADE);
        INSERT INTO customers SELECT ${uuid('seq')}, CONCAT(seq, '@example.com'), 0, JSON_OBJECT('name', MD5(seq))
          FROM seq_1_to_${customers}`),
    writeBacklog: () =>
      repeat(
        source,
        count,
        `SET @customer = ${customer}, @order = ${order};
        UPDATE customers SET spent = spent + 300 WHERE id = @customer;
        INSERT INTO orders VALUES (@order, @customer, 'new', JSON_OBJECT('note', MD5(i), 'gift', i % 2));
        INSERT INTO order_lines VALUES (${uuid("CONCAT('a', i)")}, @order, 100), (${uuid("CONCAT('b', i)")}, @order, 200);
        UPDATE orders SET state = 'paid' WHERE id = @order`,
      ),
  };
}

export const SMALL_TABLE_ROWS = 50;

export function manyTables(source: Database, quick: boolean): Traffic {
  const [tables, count] = quick ? [100, 3000] : [2000, 60_000];
  const names = Array.from({ length: tables }, (_, at) => `t${at + 1}`);
  return {
    description: `${formatCount(count)} updates over ${formatCount(tables)} tables of ${SMALL_TABLE_ROWS} rows`,
    tables: names,
    changes: count,
    async fill() {
      for (const name of names)
        await source.query(
          `CREATE TABLE ${name} (id INT PRIMARY KEY, v INT, note CHAR(32)) SELECT seq id, 0 v, MD5(seq) note FROM seq_1_to_${SMALL_TABLE_ROWS}`,
        );
    },
    writeBacklog: () =>
      repeat(
        source,
        count,
        `SET @update = CONCAT('UPDATE t', ${spread('t', tables)}, ' SET v = v + 1 WHERE id = ', ${spread('id', 49)});
        EXECUTE IMMEDIATE @update`,
      ),
  };
}
