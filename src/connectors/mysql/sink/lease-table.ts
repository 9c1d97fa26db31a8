import { hash } from 'node:crypto';
import { LEASE_TABLE } from '../../../model/settings.ts';
import type { Bytes } from '../../../model/value.ts';
import { LEASE_S } from '../../../ports/target.ts';
import type { ConnectionOptions } from '../client/connection.ts';

// Tandem keeps one table of its own on a target. A lease's row is named after its pipeline. The rows of the target
// record and of consumer groups have a slash in their name, which no pipeline has, and need no escaping.

export const LEASE_EXPIRY = `UTC_TIMESTAMP(6) + INTERVAL ${LEASE_S} SECOND`;
export const CREATE_LEASE_TABLE = `CREATE TABLE IF NOT EXISTS ${LEASE_TABLE} (
  pipeline VARBINARY(255) NOT NULL PRIMARY KEY, holder VARBINARY(64) NOT NULL, label VARBINARY(1024) NOT NULL,
  epoch BIGINT NOT NULL, receipt BIGINT NOT NULL, expires_at DATETIME(6) NOT NULL
) ENGINE=InnoDB COMMENT 'Which Tandem agent may write here'`;

/** The table with an index hint. A full scan would wait for rows that other agents have locked. */
export const ROWS: Bytes = `${LEASE_TABLE} FORCE INDEX (PRIMARY)`;

export const NO_GAP_LOCKS: ConnectionOptions = {
  setup: ['SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED', 'SET unique_checks = 1'],
};

/** 96 bits. */
export const digest = (text: string): Bytes => hash('sha256', text, 'base64url').slice(0, 16);

export const named = (names: Iterable<Bytes>): Bytes => `pipeline IN ('${[...names].join("','")}')`;

export const startingWith = (prefix: Bytes): Bytes => `(pipeline > '${prefix}' AND pipeline < '${prefix}~')`;

export const partitionPrefix = (pipeline: string): Bytes => `partition/${digest(pipeline)}/`;
