export const SHOP_SCHEMA = `
CREATE TABLE customers (
  id INT UNSIGNED PRIMARY KEY,
  name VARCHAR(80) NOT NULL,
  email VARCHAR(120) NOT NULL UNIQUE,
  city VARCHAR(60) NOT NULL,
  points INT UNSIGNED NOT NULL DEFAULT 0
);
CREATE TABLE products (
  id INT UNSIGNED PRIMARY KEY,
  name VARCHAR(80) NOT NULL,
  price DECIMAL(12, 2) NOT NULL,
  sold INT UNSIGNED NOT NULL DEFAULT 0
);
CREATE TABLE orders (
  id BIGINT UNSIGNED PRIMARY KEY,
  customer_id INT UNSIGNED NOT NULL,
  total DECIMAL(12, 2) NOT NULL,
  memo VARCHAR(200),
  status ENUM('placed', 'paid', 'shipped', 'delivered', 'cancelled') NOT NULL,
  updated_at TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6),
  FOREIGN KEY (customer_id) REFERENCES customers (id)
);
CREATE TABLE order_items (
  order_id BIGINT UNSIGNED NOT NULL,
  line TINYINT UNSIGNED NOT NULL,
  product_id INT UNSIGNED NOT NULL,
  quantity SMALLINT UNSIGNED NOT NULL,
  PRIMARY KEY (order_id, line),
  FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE,
  FOREIGN KEY (product_id) REFERENCES products (id)
);
CREATE TABLE payments (
  order_id BIGINT UNSIGNED NOT NULL,
  kind ENUM('charge', 'refund') NOT NULL,
  method ENUM('card', 'transfer', 'wallet') NOT NULL,
  amount DECIMAL(12, 2) NOT NULL,
  made_at DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
  PRIMARY KEY (order_id, kind),
  FOREIGN KEY (order_id) REFERENCES orders (id)
)`;

/** The columns that the shop fills in a new row. */
export const INSERTED_COLUMNS = {
  customers: 'id, name, email, city',
  products: 'id, name, price',
  orders: 'id, customer_id, total, memo, status',
  order_items: 'order_id, line, product_id, quantity',
  payments: 'order_id, kind, method, amount',
} as const;
