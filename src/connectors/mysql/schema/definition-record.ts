import { z } from 'zod';
import { utf8Text } from '../../../model/value.ts';
import type { Notice } from '../../../ports/catalog.ts';
import type { Documents } from '../../../ports/runtime.ts';
import { partsOf, type TableDefinition } from './table-definition.ts';

const partsRecord = z.object({
  parts: z.array(z.string()).nullable().default(null),
  /** A logged CREATE has been sent for the table, and its parts have not been recorded since. */
  isNew: z.boolean().default(false),
});

const note = z.discriminatedUnion('is', [
  /** A part that holds no data, and that the target refused. */
  z.object({ is: z.literal('left_out'), table: z.string(), part: z.string(), reason: z.string() }),
  /** Rows that could not stay in `table` were moved to the table `name`. */
  z.object({ is: z.literal('kept'), table: z.string(), name: z.string(), reason: z.string() }),
  /** The source has no such table. The target's table stays, because it has target-only content. */
  z.object({ is: z.literal('left'), table: z.string() }),
  /** A constraint that was removed while a table at either end changes, and must be added again. `sql` is Bytes. */
  z.object({ is: z.literal('waiting'), table: z.string(), sql: z.string() }),
  /** An index or check of the target's own that cannot exist beside the source's definition. `part` is its SQL. */
  z.object({ is: z.literal('lost'), table: z.string(), part: z.string(), reason: z.string(), fingerprint: z.string() }),
  /** The target refused the source's definition. `fingerprint` is of the definition that the table kept. */
  z.object({
    is: z.literal('refused'),
    table: z.string(),
    fingerprint: z.string(),
    reason: z.string(),
    columns: z.array(z.string()),
  }),
  /** The target cannot have the source database's default collation. */
  z.object({ is: z.literal('defaults'), table: z.null(), reason: z.string() }),
]);
const notesRecord = z.object({ remarks: z.array(note).default([]) });

export type DefinitionNote = z.infer<typeof note>;

export interface LeftOut {
  /** As `partName` gives it. */
  readonly part: string;
  /** The server's error message. */
  readonly reason: string;
}

function noticeOf(note: DefinitionNote): Notice {
  switch (note.is) {
    case 'left_out':
      return {
        code: 'definition_left_out',
        message: `The target's table ${note.table} lacks the source's ${note.part}, which that server refused: ${note.reason}. Its rows are copied all the same.`,
        next: `To end this notice, give the target's table its own ${note.part}, in a form that the server accepts.`,
      };
    case 'kept':
      return {
        code: 'table_kept_aside',
        message: `Table ${note.name} on the target holds rows of ${note.table} as they were, because ${note.reason}.`,
        next: `Take what you need from ${note.name}, then drop or rename it. Tandem never drops it.`,
      };
    case 'left':
      return {
        code: 'table_kept_aside',
        message: `The source has no table ${note.table} now. The target's stays as it is, because it has rows, columns or other parts of its own.`,
        next: `If the source's table comes back, Tandem carries on with it. Otherwise take what you need from ${note.table}, then drop or rename it.`,
      };
    case 'waiting':
      return {
        code: 'definition_left_out',
        message: `The target's table ${note.table} lacks its ${utf8Text(note.sql)}, which Tandem has not been able to add since it changed a table.`,
        next: 'Tandem tries again at each schema change. To end this notice now, add a constraint of that name in a form that the server accepts.',
      };
    case 'lost':
      return {
        code: 'definition_left_out',
        message: `The target's table ${note.table} no longer has its own ${note.part}, which does not fit the source's new definition: ${note.reason}.`,
        next: `Add it again in a form that fits, or else end this notice with any other change to the table, such as a new COMMENT.`,
      };
    case 'refused':
      return {
        code: 'definition_refused',
        message: `The target's table ${note.table} keeps its old definition, because the server refused the source's: ${note.reason}. Only the columns that both sides have are copied.`,
        next: "Alter the target's table yourself so that it has each of the source's columns, in a type that holds their values.",
      };
    case 'defaults':
      return {
        code: 'definition_left_out',
        message: `The target's database keeps its own default collation. ${note.reason}`,
        next: "To end this notice, give the source's database a default character set that the target has.",
      };
  }
}

/** Persists what Tandem knows about the target's table definitions. Tables go by their target names. */
export class DefinitionRecord {
  readonly #store: Documents;

  constructor(store: Documents) {
    this.#store = store;
  }

  /** The table's parts that came from the source. Any other part is the target's own. Null if that is not known. */
  mirrored(table: string): ReadonlySet<string> | null {
    const { parts } = this.#parts(table).value;
    return parts && new Set(parts);
  }

  setMirrored(table: string, parts: Iterable<string> | null): void {
    this.#parts(table).update({ parts: parts && [...new Set(parts)], isNew: false });
  }

  /** Called before a logged CREATE is sent, as its answer may be lost. */
  noteCreating(table: string): void {
    this.#parts(table).update({ parts: null, isNew: true });
  }

  /** As `mirrored`. Every part of a table that a logged CREATE has just made is the source's. */
  mirroredIn(table: string, present: TableDefinition): ReadonlySet<string> | null {
    if (this.#parts(table).value.isNew) this.setMirrored(table, partsOf(present));
    return this.mirrored(table);
  }

  get remarks(): readonly DefinitionNote[] {
    return this.#store.document('definitions', notesRecord).value.remarks;
  }

  /** Removes the notes that match, and adds others. */
  replace(matches: (note: DefinitionNote) => boolean, added: readonly DefinitionNote[] = []): void {
    const remarks = [...this.remarks.filter((one) => !matches(one)), ...added];
    if (JSON.stringify(remarks) !== JSON.stringify(this.remarks))
      this.#store.document('definitions', notesRecord).update({ remarks });
  }

  add(note: DefinitionNote): void {
    this.replace(() => false, [note]);
  }

  /** Call before the table is created, so that a crash cannot leave it without a notice. */
  noteKept(table: string, name: string, reason: string): void {
    this.replace((one) => one.is === 'kept' && one.name === name, [{ is: 'kept', table, name, reason }]);
  }

  isLeft(table: string): boolean {
    return this.remarks.some((one) => one.is === 'left' && one.table === table);
  }

  setLeft(table: string, isLeft: boolean): void {
    this.replace((one) => one.is === 'left' && one.table === table, isLeft ? [{ is: 'left', table }] : []);
  }

  /** Updates the notes' fingerprints after Tandem's own change, so that it is not mistaken for an operator's fix. */
  refingerprint(table: string, before: string, after: string): void {
    const stale = this.remarks.filter(
      (one) => 'fingerprint' in one && one.table === table && one.fingerprint === before,
    );
    this.replace(
      (one) => stale.includes(one),
      stale.map((one) => ({ ...one, fingerprint: after })),
    );
  }

  leftOut(table: string): LeftOut[] {
    return this.remarks.flatMap((one) => (one.is === 'left_out' && one.table === table ? [one] : []));
  }

  setLeftOut(table: string, parts: readonly LeftOut[]): void {
    this.replace(
      (one) => one.is === 'left_out' && one.table === table,
      parts.map(({ part, reason }) => ({ is: 'left_out', table, part, reason })),
    );
  }

  /** Records that the table now has the source's definition, with `parts` and without `leftOut`. */
  noteDefined(table: string, parts: Iterable<string> | null, leftOut: readonly LeftOut[] = []): void {
    this.replace((one) => one.is === 'refused' && one.table === table);
    this.setLeftOut(table, leftOut);
    this.setMirrored(table, parts);
  }

  /** As `noteDefined`, for a table that has just been made. A power cut that loses this is like a crash just before. */
  noteCreated(table: string, parts: Iterable<string>, leftOut: readonly LeftOut[]): void {
    const note = () => this.noteDefined(table, parts, leftOut);
    if (this.#store.unsynced) this.#store.unsynced(note);
    else note();
  }

  forget(table: string): void {
    this.replace((one) => one.is !== 'kept' && one.table === table);
    this.setMirrored(table, null);
  }

  /** CREATE TABLE … LIKE copies no foreign keys, so only a renamed table inherits the waiting constraints. */
  copy(from: string, to: string, how: 'like' | 'rename'): void {
    const ofTable = (table: string) => (one: DefinitionNote) =>
      one.is !== 'kept' && (one.is !== 'waiting' || how === 'rename') && one.table === table;
    const copies = this.remarks.filter(ofTable(from)).map((one) => (one.table === null ? one : { ...one, table: to }));
    this.replace(ofTable(to), copies);
    this.setMirrored(to, this.mirrored(from));
  }

  notices(): Notice[] {
    return this.remarks.map(noticeOf);
  }

  #parts(table: string) {
    return this.#store.document(`parts of ${table}`, partsRecord);
  }
}
