import { hash } from 'node:crypto';
import { LEASE_TABLE } from '../../change/selection.ts';
import type { Bytes } from '../../change/value.ts';
import type { ConnectionOptions } from '../connection.ts';

// A group keeps its rows in the lease table, so that Tandem still has one table of its own on the target. Their names
// have a slash, which no pipeline's has, and only characters that need no escape.

/** With a scan, a statement would wait for rows that other agents have locked. */
export const ROWS: Bytes = `${LEASE_TABLE} FORCE INDEX (PRIMARY)`;

export const NO_GAP_LOCKS: ConnectionOptions = {
  setup: [
    'SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED',
    'SET unique_checks = 1 /*M! , in_predicate_conversion_threshold = 0 */',
  ],
};

/** 96 bits. */
export const digest = (text: string): Bytes => hash('sha256', text, 'base64url').slice(0, 16);

export const named = (names: Iterable<Bytes>): Bytes => `pipeline IN ('${[...names].join("','")}')`;

export const startingWith = (prefix: Bytes): Bytes => `(pipeline > '${prefix}' AND pipeline < '${prefix}~')`;
