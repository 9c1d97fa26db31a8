-- Fault: a label written by its number means another once a label is inserted before it.
CREATE TABLE t (id INT PRIMARY KEY, e ENUM('open','shut'));
INSERT INTO t VALUES (1,'shut');
-- The copy catches up.
INSERT INTO t VALUES (2,'shut');
-- The copy catches up.
ALTER TABLE t MODIFY e ENUM('open','held','shut');
