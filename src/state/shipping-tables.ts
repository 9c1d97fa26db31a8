/** `chain` names a feed's log, or one of its snapshots. A segment is served only once it has a row here. */
export const SHIPPING_TABLES = `
  CREATE TABLE feeds (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

  CREATE TABLE segments (
    feed TEXT NOT NULL, chain TEXT NOT NULL, sequence INTEGER NOT NULL,
    hash TEXT NOT NULL, previous TEXT, made_ms REAL NOT NULL, bytes INTEGER NOT NULL, segment_key BLOB NOT NULL,
    PRIMARY KEY (feed, chain, sequence)
  ) STRICT, WITHOUT ROWID;
  CREATE INDEX segments_by_previous ON segments (feed, previous);

  CREATE TABLE sites (feed TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (feed, name)) STRICT;
`;
