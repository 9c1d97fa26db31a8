/** Only an index. What a publisher must not lose is in its position topic, and these are rebuilt at each start. */
export const PUBLISH_TABLES = `
  CREATE TABLE publish_entries (
    pipeline TEXT NOT NULL, seq INTEGER NOT NULL,
    name TEXT NOT NULL, family TEXT NOT NULL, kind TEXT NOT NULL, time_ms INTEGER NOT NULL, body TEXT NOT NULL,
    PRIMARY KEY (pipeline, seq)
  ) STRICT;
  CREATE INDEX publish_entries_by_name ON publish_entries (pipeline, name);
  CREATE INDEX publish_entries_by_family ON publish_entries (pipeline, family, seq);
  CREATE INDEX publish_entries_by_kind ON publish_entries (pipeline, kind, seq);

  CREATE TABLE publish_touched (
    pipeline TEXT NOT NULL, copy INTEGER NOT NULL, key_id TEXT NOT NULL,
    PRIMARY KEY (pipeline, copy, key_id)
  ) STRICT, WITHOUT ROWID;
`;
