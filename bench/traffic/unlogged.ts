import { formatCount } from '../../src/model/text.ts';
import type { Database } from '../../test/support/database.ts';
import type { Traffic } from './traffic.ts';

// The binlog has no row events for these changes. The replica runs the statement, and Tandem reads the rows.

/** `scale` multiplies the rows. */
export const cascade =
  (scale: number) =>
  (source: Database, quick: boolean): Traffic => {
    const orders = (quick ? 1000 : 50_000) * scale;
    return {
      description: `one delete that cascades to ${formatCount(orders)} orders and their ${formatCount(2 * orders)} lines`,
      tables: ['sellers', 'orders', 'order_lines'],
      changes: 3 * orders,
      fill: () =>
        source.query(`CREATE TABLE sellers (id INT PRIMARY KEY) SELECT seq id FROM seq_0_to_1;
          CREATE TABLE orders (id INT PRIMARY KEY, seller INT, note CHAR(32),
            FOREIGN KEY (seller) REFERENCES sellers (id) ON DELETE CASCADE);
          CREATE TABLE order_lines (id INT PRIMARY KEY, \`order\` INT, note CHAR(32),
            FOREIGN KEY (\`order\`) REFERENCES orders (id) ON DELETE CASCADE);
          INSERT INTO orders SELECT seq, seq % 2, MD5(seq) FROM seq_1_to_${2 * orders};
          INSERT INTO order_lines SELECT seq, 1 + seq % ${2 * orders}, MD5(seq) FROM seq_1_to_${4 * orders}`),
      writeBacklog: () => source.query('DELETE FROM sellers WHERE id = 1'),
    };
  };

export const backfill =
  (scale: number) =>
  (source: Database, quick: boolean): Traffic => {
    const rows = (quick ? 5000 : 500_000) * scale;
    return {
      description: `one update of ${formatCount(rows)} rows that was logged as a statement`,
      tables: ['items'],
      changes: rows,
      fill: () =>
        source.query(`CREATE TABLE items (id INT PRIMARY KEY, state INT, price DECIMAL(10,2), title VARCHAR(60));
          INSERT INTO items SELECT seq, 0, seq / 100, MD5(seq) FROM seq_1_to_${rows}`),
      writeBacklog: () => source.query('SET binlog_format = STATEMENT; UPDATE items SET state = id % 7 + 1'),
    };
  };
