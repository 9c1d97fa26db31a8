const NOTE_CHANGE = `INSERT INTO shared_entries SELECT c.pipeline, c.shard, c.tbl, new.key_id, NULL, 1
      FROM dlq_causes c JOIN sharing USING (pipeline, shard) WHERE c.id = new.cause
      ON CONFLICT DO UPDATE SET changes = changes + 1;`;

/** Part of format 1. For pipelines whose DLQ is also kept in a topic. Triggers see every way in which an entry changes. */
export const GROUP_TABLES = `
  CREATE TABLE sharing (pipeline TEXT NOT NULL, shard INTEGER NOT NULL, PRIMARY KEY (pipeline, shard)) STRICT;

  CREATE TABLE shared_entries (
    pipeline TEXT NOT NULL, shard INTEGER NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL,
    part TEXT, changes INTEGER NOT NULL,
    PRIMARY KEY (pipeline, shard, tbl, key_id)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX shared_by_part ON shared_entries (pipeline, shard, part);
  CREATE INDEX shared_due ON shared_entries (pipeline, shard, part) WHERE changes > 0;

  CREATE TRIGGER shared_added AFTER INSERT ON dlq BEGIN
    ${NOTE_CHANGE}
  END;
  CREATE TRIGGER shared_changed AFTER UPDATE ON dlq
  WHEN new.cause <> old.cause OR new.error IS NOT old.error OR new.rows <> old.rows BEGIN
    ${NOTE_CHANGE}
  END;
  CREATE TRIGGER shared_removed AFTER DELETE ON dlq BEGIN
    UPDATE shared_entries SET changes = changes + 1
    WHERE (pipeline, shard, tbl) = (SELECT pipeline, shard, tbl FROM dlq_causes WHERE id = old.cause) AND key_id = old.key_id;
  END;
  CREATE TRIGGER shared_cleared AFTER UPDATE OF standing ON dlq_causes BEGIN
    UPDATE shared_entries SET changes = changes + 1 WHERE pipeline = new.pipeline AND shard = new.shard AND tbl = new.tbl;
  END;
`;
