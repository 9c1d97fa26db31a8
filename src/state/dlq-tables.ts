/** Part of format 1. */
export const DLQ_TABLES = `
  CREATE TABLE dlq (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline TEXT NOT NULL, shard INTEGER NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL,
    key TEXT NOT NULL, key_text TEXT NOT NULL,
    reason TEXT NOT NULL, error TEXT, source_row TEXT,
    opened_ms INTEGER NOT NULL,
    UNIQUE (pipeline, tbl, key_id, shard)
  ) STRICT;
  CREATE INDEX dlq_by_age ON dlq (pipeline, id);

  -- Counting a million entries would stall the agent.
  CREATE TABLE dlq_counts (
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, entries INTEGER NOT NULL,
    PRIMARY KEY (pipeline, tbl)
  ) STRICT, WITHOUT ROWID;
  CREATE TRIGGER dlq_added AFTER INSERT ON dlq BEGIN
    INSERT INTO dlq_counts VALUES (new.pipeline, new.tbl, 1) ON CONFLICT DO UPDATE SET entries = entries + 1;
  END;
  CREATE TRIGGER dlq_removed AFTER DELETE ON dlq BEGIN
    UPDATE dlq_counts SET entries = entries - 1 WHERE pipeline = old.pipeline AND tbl = old.tbl;
  END;
`;
