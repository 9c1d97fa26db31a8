-- Fault: an index that MariaDB cannot have stops every table.
CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20));
CREATE TABLE other (id INT PRIMARY KEY);
INSERT INTO t VALUES (1,'Ann');
-- The copy catches up.
CREATE INDEX by_lower ON t ((LOWER(name)));
-- The copy catches up.
INSERT INTO other VALUES (1);
INSERT INTO t VALUES (2,'Bo');
