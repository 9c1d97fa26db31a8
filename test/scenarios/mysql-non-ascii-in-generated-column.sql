-- Fault: MariaDB garbles the literal as MySQL prints it.
CREATE TABLE t (id INT PRIMARY KEY, n INT, label VARCHAR(40) AS (CONCAT(n,' €')) STORED) CHARSET=utf8mb4;
INSERT INTO t (id,n) VALUES (1,5);
