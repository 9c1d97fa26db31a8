/** Part of format 1. */
export const DLQ_TABLES = `
  -- What entries share. Every filter and count is settled here, so none has to walk a million entries.
  CREATE TABLE dlq_causes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline TEXT NOT NULL, shard INTEGER NOT NULL, tbl TEXT NOT NULL,
    standing TEXT NOT NULL, reason TEXT NOT NULL, detail TEXT NOT NULL,
    entries INTEGER NOT NULL DEFAULT 0
  ) STRICT;
  CREATE INDEX dlq_causes_by_table ON dlq_causes (pipeline, tbl);

  -- The long columns come last, so that a list or a search need not read them.
  CREATE TABLE dlq (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    cause INTEGER NOT NULL, key_id TEXT NOT NULL, key TEXT NOT NULL, key_text TEXT NOT NULL, error TEXT,
    opened_ms INTEGER NOT NULL, due_ms INTEGER NOT NULL,
    failures INTEGER NOT NULL DEFAULT 0, revision INTEGER NOT NULL DEFAULT 0,
    history TEXT NOT NULL, rows TEXT NOT NULL
  ) STRICT;
  CREATE INDEX dlq_by_cause ON dlq (cause);
  CREATE INDEX dlq_by_key ON dlq (cause, key_id);
  CREATE INDEX dlq_by_due ON dlq (cause, due_ms);

  CREATE TABLE dlq_layouts (id INTEGER PRIMARY KEY, layout TEXT NOT NULL UNIQUE) STRICT;
  CREATE TABLE dlq_kept (
    entry INTEGER PRIMARY KEY, layout INTEGER NOT NULL, time_ms INTEGER NOT NULL, user TEXT, change TEXT NOT NULL,
    cells BLOB NOT NULL
  ) STRICT;

  CREATE TRIGGER dlq_added AFTER INSERT ON dlq BEGIN
    UPDATE dlq_causes SET entries = entries + 1 WHERE id = new.cause;
  END;
  CREATE TRIGGER dlq_moved AFTER UPDATE OF cause ON dlq WHEN new.cause <> old.cause BEGIN
    UPDATE dlq_causes SET entries = entries - 1 WHERE id = old.cause;
    UPDATE dlq_causes SET entries = entries + 1 WHERE id = new.cause;
  END;
  CREATE TRIGGER dlq_removed AFTER DELETE ON dlq BEGIN
    UPDATE dlq_causes SET entries = entries - 1 WHERE id = old.cause;
    DELETE FROM dlq_kept WHERE entry = old.id;
  END;

  CREATE TABLE dlq_findings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL, key_text TEXT NOT NULL, found_ms INTEGER NOT NULL,
    UNIQUE (pipeline, tbl, key_id)
  ) STRICT;
  CREATE INDEX dlq_findings_by_pipeline ON dlq_findings (pipeline);
`;
