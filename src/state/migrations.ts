/**
 * The state's format version is the number of these that have run. A released entry never changes: add another.
 * `tbl` is a table's name, and `key_id` the `keyId` of one of its rows.
 */
export const MIGRATIONS: readonly string[] = [
  `
  CREATE TABLE identity (id TEXT NOT NULL) STRICT;
  INSERT INTO identity VALUES (lower(hex(randomblob(16))));

  CREATE TABLE pipelines (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

  CREATE TABLE tables (
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (pipeline, tbl)
  ) STRICT;

  CREATE TABLE marks (
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL, epoch INTEGER NOT NULL,
    PRIMARY KEY (pipeline, tbl, key_id)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX marks_by_epoch ON marks (pipeline, epoch);

  CREATE TABLE cascades (id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline TEXT NOT NULL, record TEXT NOT NULL) STRICT;
  CREATE INDEX cascades_by_pipeline ON cascades (pipeline, id);

  CREATE TABLE dlq (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL,
    key TEXT NOT NULL, key_text TEXT NOT NULL,
    reason TEXT NOT NULL, error TEXT, source_row TEXT,
    opened_ms INTEGER NOT NULL,
    UNIQUE (pipeline, tbl, key_id)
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

  CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time_ms INTEGER NOT NULL, pipeline TEXT, user TEXT, message TEXT NOT NULL
  ) STRICT;
  `,
];
