/**
 * `chk` is a row of parity_checks. One with no name is no longer used, and its rows are being removed.
 * No table holds a message: only ids, positions, and samples that are safe to show.
 */
export const PARITY_TABLES = `
  CREATE TABLE parity_checks (
    chk INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, identity TEXT NOT NULL, record TEXT NOT NULL
  ) STRICT;

  CREATE TABLE parity_ids (
    row INTEGER PRIMARY KEY, chk INTEGER NOT NULL, id TEXT NOT NULL, label TEXT,
    state INTEGER NOT NULL, side TEXT NOT NULL, part INTEGER NOT NULL, off INTEGER NOT NULL,
    time_ms INTEGER NOT NULL, seen_ms INTEGER NOT NULL, due_ms INTEGER, quiet INTEGER NOT NULL, epoch INTEGER,
    lane TEXT, new_part INTEGER, new_off INTEGER
  ) STRICT;
  CREATE UNIQUE INDEX parity_ids_by_id ON parity_ids (chk, id);
  CREATE INDEX parity_ids_waiting ON parity_ids (chk, side, part, off) WHERE due_ms IS NULL;
  CREATE INDEX parity_ids_by_due ON parity_ids (chk, due_ms) WHERE due_ms IS NOT NULL;
  CREATE INDEX parity_ids_by_lane ON parity_ids (chk, lane, new_off) WHERE lane IS NOT NULL;

  CREATE TABLE parity_fields (
    chk INTEGER NOT NULL, kind TEXT NOT NULL, path TEXT NOT NULL, count INTEGER NOT NULL, samples TEXT NOT NULL,
    PRIMARY KEY (chk, kind, path)
  ) STRICT;

  CREATE TABLE parity_samples (
    chk INTEGER NOT NULL, kind TEXT NOT NULL, id TEXT,
    side TEXT NOT NULL, part INTEGER NOT NULL, off INTEGER NOT NULL, detail TEXT
  ) STRICT;
  CREATE INDEX parity_samples_by_kind ON parity_samples (chk, kind);
`;
