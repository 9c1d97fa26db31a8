/** Part of format 1. */
export const CUTOVER_TABLES = `
  CREATE TABLE deletions (
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, key_id TEXT NOT NULL, time_ms INTEGER NOT NULL,
    PRIMARY KEY (pipeline, tbl, key_id)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX deletions_by_age ON deletions (pipeline, time_ms);

  CREATE TABLE own_stamps (
    pipeline TEXT NOT NULL, tbl TEXT NOT NULL, stamp INTEGER NOT NULL,
    PRIMARY KEY (pipeline, tbl, stamp)
  ) STRICT, WITHOUT ROWID;
`;
