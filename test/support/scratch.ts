import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export const scratchFolder = (prefix = 'x') => mkdtempSync(join(process.env.TEST_SCRATCH ?? tmpdir(), `${prefix}-`));

/** A program that the set-up scripts installed. */
export const tool = (name: string) => join(import.meta.dirname, '../../.tools/bin', name);
