-- Fault: the target computes a stored column in another time zone than the source's session had.
SET time_zone='+09:00';
CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED);
INSERT INTO t (id,ts) VALUES (1,'2030-01-02 03:00:00');
