import { join } from 'node:path';
import type { Catalog } from '../../../src/change/catalog.ts';
import type { LogBatch, SchemaChange } from '../../../src/change/change-log.ts';
import type { Runtime } from '../../../src/change/runtime.ts';
import { selectTables } from '../../../src/change/selection.ts';
import type { PipelineSettings } from '../../../src/change/settings.ts';
import { segmentGone } from '../../../src/shipping/faults.ts';
import { type Bookmark, formatBookmark, logSequence } from '../../../src/shipping/position.ts';
import type { Entry } from '../../../src/shipping/segment/reader.ts';
import type { Header, NoteOf } from '../../../src/shipping/segment/records.ts';
import type { Run, TargetSide } from '../../pipeline/origin.ts';
import { Definitions } from './definitions.ts';
import type { FeedTables } from './feed-tables.ts';
import { SiteHashes } from './hashes.ts';
import { prune } from './prune.ts';
import { BARRIER, createOf, dropOf, forSite } from './statements.ts';

/** An entry takes up to this many steps. It is part of a saved position, so it never changes. */
const STEPS_PER_ENTRY = 8;

export interface ImporterParts {
  readonly settings: PipelineSettings;
  readonly run: Run;
  readonly target: TargetSide;
  /** The feed's tables on the target, by the source's names. */
  readonly tables: Catalog;
  readonly feedTables: FeedTables;
  readonly runtime: Runtime;
}

/** One reading of one segment. */
export interface Reading {
  readonly from: Bookmark;
  readonly entries: () => AsyncIterable<Entry>;
  readonly wants: (table: string) => boolean;
  readonly ageOf: (header: Header) => number;
  /** Whether several more segments wait behind this one. */
  readonly isBehind: () => Promise<boolean>;
  readonly signal: AbortSignal;
}

/** A part of a batch, and which of its entry's steps is done once it has landed. */
type Step = readonly [step: number, batch: Partial<LogBatch>];

export const batchAt = (mark: Bookmark, ageMs: number, parts: Partial<LogBatch> = {}): LogBatch => ({
  changes: [],
  schemaChange: null,
  unloggedRows: null,
  position: formatBookmark(mark),
  resumable: true,
  ageMs,
  large: null,
  ...parts,
});

/** Turns a segment's entries into batches. What must happen on a drained target happens between two of them. */
export class Importer {
  /** The table that is being copied. */
  copying: string | null = null;
  readonly #parts: ImporterParts;
  readonly #selection;
  readonly #definitions: Definitions;
  readonly #hashes: SiteHashes;
  readonly #record: (message: string) => void;

  constructor(parts: ImporterParts) {
    const { settings, run, runtime } = parts;
    const record = (message: string) => void run.state.events.record({ pipeline: settings.name, user: null, message });
    this.#parts = parts;
    this.#record = record;
    this.#selection = selectTables(settings);
    const shared = { ...parts, selection: this.#selection, store: run.store, log: runtime.log, record };
    this.#definitions = new Definitions(shared);
    this.#hashes = new SiteHashes(shared);
  }

  /** Gives each batch with its place. The last is the start of the next segment. */
  async *read(reading: Reading): AsyncGenerator<readonly [Bookmark, LogBatch]> {
    const { from, entries, ageOf } = reading;
    let header: Header | undefined;
    let [base, snapshotTables] = [0, from.tables];
    for await (const entry of entries()) {
      if (entry.is === 'header') header = entry.header;
      if (!header) throw new Error('a segment starts with its header');
      // A server that was restored makes another segment for the same place, with other steps.
      if (from.after && from.within !== null && from.within !== header.salt) throw segmentGone(`Feed ${header.feed}`);
      if (entry.is === 'copy') this.copying = entry.table;
      if (entry.is === 'tables') snapshotTables = entry.tables.length;
      const madeMs = Math.max(from.madeMs, header.madeMs);
      if (entry.is === 'end') {
        const snapshot = from.snapshot ?? header.chain;
        const mark = { ...from, snapshot, tables: snapshotTables, after: entry.after, within: null, step: 0, madeMs };
        this.copying = null;
        return yield [mark, batchAt(mark, ageOf(header))];
      }
      // Any snapshot may turn up as the first segment, so that is always read whole.
      const done = from.after ? from.step - base : 0;
      if (done < STEPS_PER_ENTRY) {
        for await (const [step, parts] of this.#steps(entry, done, header, reading)) {
          // A snapshot's first segment must still count as newer than the site when it is read again.
          const own = { within: header.salt, madeMs: from.after ? madeMs : from.madeMs };
          const mark = { ...from, ...own, step: Math.max(from.step, base + step) };
          yield [mark, batchAt(mark, ageOf(header), parts)];
        }
      }
      base += STEPS_PER_ENTRY;
    }
  }

  /** `done` is the last step that has landed before, or below 1. Work after a step runs again until the next has. */
  async *#steps(entry: Entry, done: number, header: Header, reading: Reading): AsyncGenerator<Step> {
    const mirrors = this.#parts.settings.schema === 'mirror';
    switch (entry.is) {
      case 'changes': {
        if (this.copying !== null && !this.#selection.rulesFor(this.copying)) return;
        const changes = entry.decode().filter(({ shape }) => reading.wants(shape.name));
        return yield [STEPS_PER_ENTRY, { changes, resumable: entry.ends }];
      }
      case 'statement':
        return yield* this.#follow(entry.change);
      case 'tables':
        return await this.#startSnapshot(entry, reading.from.round > 0);
      case 'copy':
        return yield* this.#prepareCopy(entry, done, reading);
      case 'views':
        // Each statement before it has run, and the lease is held since the first survey.
        if (mirrors) await this.#definitions.mirrorViews(entry);
        return yield [STEPS_PER_ENTRY, {}];
      case 'hash_point':
        if (this.#hashes.isRested || !(await reading.isBehind())) {
          yield* this.#drain(done, 1);
          await this.#hashes.take(entry, header.madeMs, reading.signal);
        }
        // Also when it is passed over: another reading must not hash a target that has moved on.
        return yield* this.#drain(done, STEPS_PER_ENTRY);
      case 'hash_sums':
        return this.#hashes.compare(entry);
    }
  }

  async *#follow(logged: SchemaChange): AsyncGenerator<Step> {
    const { settings, feedTables, tables } = this.#parts;
    const change = await feedTables.confine(logged);
    yield [
      STEPS_PER_ENTRY,
      { schemaChange: forSite(change, this.#selection, settings.schema === 'mirror', tables.tables) },
    ];
    feedTables.release(change);
  }

  async #startSnapshot({ tables }: NoteOf<'tables'>, isResync: boolean): Promise<void> {
    const kept = await this.#parts.feedTables.startSnapshot(tables, isResync);
    if (kept.length > 0) this.#record(`The feed no longer has ${kept.join(', ')}. The site keeps them as its own.`);
  }

  /** A step that is saved has drained already. */
  *#drain(done: number, step: number): Generator<Step> {
    if (done < step) yield [step, { schemaChange: BARRIER }];
  }

  /** Leaves the table in place, defined, and with no row that the copy lacks. The copy's rows are then written over it. */
  async *#prepareCopy(
    { table, script, redefines }: NoteOf<'copy'>,
    done: number,
    reading: Reading,
  ): AsyncGenerator<Step> {
    const { settings, run, target, tables, feedTables } = this.#parts;
    const { store, state } = run;
    if (script === null) {
      const rules = this.#selection.rulesFor(table);
      if (settings.schema === 'mirror' && rules && tables.tables.has(table) && store.tables.get(table)?.claimed) {
        yield* this.#drain(done, 1);
        await this.#definitions.retire(table, rules);
      }
      return yield* this.#follow(dropOf(table));
    }
    await feedTables.add([table]);
    const rules = this.#selection.rulesFor(table);
    if (!rules) return;
    const isInSnapshot = logSequence(reading.from) === null;
    const isResync = isInSnapshot && reading.from.round > 0;
    if (done < 2) {
      if (tables.tables.has(table)) {
        yield* this.#drain(done, 1);
        const rebuilds = settings.schema === 'mirror' && (redefines || isResync) && store.tables.get(table)?.claimed;
        if (rebuilds) await this.#definitions.redefine(table, script, rules);
      }
      yield [2, { schemaChange: createOf(table, script) }];
    }
    const schema = tables.tables.get(table);
    feedTables.copied(table);
    // Rows that were here before the first snapshot may be history that the source has purged.
    if (!schema || (isInSnapshot && !isResync)) return;
    const scratchFile = join(state.folder, `keys-${settings.name}.db`);
    const pruning = { schema, rules, catalog: tables, rows: target.rows, store, copy: reading.entries, scratchFile };
    for await (const changes of prune(pruning, reading.signal)) yield [2, { changes }];
    // Another reading must not prune a target that has moved on.
    yield* this.#drain(done, STEPS_PER_ENTRY);
  }
}
