import type { ZodType } from 'zod';
import type { Document } from '../ports/runtime.ts';
import { CascadeQueue } from './cascade-queue.ts';
import type { Database } from './database.ts';
import { DeferredStore } from './deferred-store.ts';
import { MarkStore } from './mark-store.ts';
import { type PipelineRecord, pipelineRecord, type TableRecord, tableRecord } from './records.ts';

const NEW_TABLE: TableRecord = tableRecord.parse({});

/** The records of one shard of a pipeline. Reads come from memory. A change is on disk before reads see it. */
export class PipelineStore {
  readonly name: string;
  readonly marks: MarkStore;
  readonly cascades: CascadeQueue;
  readonly deferred: DeferredStore;
  /** For other stores that use the same file. */
  readonly database: Database;
  readonly #documents = new Map<string, Document<unknown>>();
  #record: PipelineRecord;
  readonly #tables = new Map<string, TableRecord>();
  /** During a transaction: each table that it has changed, with its record from before that change. */
  #undo: [string, TableRecord | undefined][] | null = null;

  constructor(database: Database, name: string) {
    this.name = name;
    this.database = database;
    this.marks = new MarkStore(database, name);
    this.cascades = new CascadeQueue(database, name);
    this.deferred = new DeferredStore(database, name);
    this.#record = database.record(pipelineRecord, 'SELECT record FROM pipelines WHERE name = ?', name);
    const tables = 'SELECT tbl, record FROM tables WHERE pipeline = ?';
    for (const { tbl, record } of database.all<{ tbl: string; record: string }>(tables, name)) {
      this.#tables.set(tbl, database.parse(tableRecord, record));
    }
  }

  get record(): PipelineRecord {
    return this.#record;
  }

  get tables(): ReadonlyMap<string, TableRecord> {
    return this.#tables;
  }

  update(change: Partial<PipelineRecord>): void {
    const record = { ...this.#record, ...change };
    this.database.run('INSERT OR REPLACE INTO pipelines VALUES (?, ?)', this.name, JSON.stringify(record));
    this.#record = record;
  }

  /** Creates the table's record if there is none. */
  updateTable(table: string, change: Partial<TableRecord>): void {
    const record = { ...(this.#tables.get(table) ?? NEW_TABLE), ...change };
    const json = JSON.stringify(record);
    if (json !== JSON.stringify(this.#tables.get(table))) {
      this.database.run('INSERT OR REPLACE INTO tables VALUES (?, ?, ?)', this.name, table, json);
    }
    this.#undo?.push([table, this.#tables.get(table)]);
    this.#tables.set(table, record);
  }

  /** A small named record that one component owns. Each of its fields needs a default. */
  document<T extends object>(name: string, schema: ZodType<T>): Document<T> {
    const known = this.#documents.get(name);
    if (known) return known as Document<T>;
    const sql = 'SELECT record FROM documents WHERE pipeline = ? AND name = ?';
    const document = {
      value: this.database.record(schema, sql, this.name, name),
      update: (change: Partial<T>) => {
        const value = { ...document.value, ...change };
        this.database.run('INSERT OR REPLACE INTO documents VALUES (?, ?, ?)', this.name, name, JSON.stringify(value));
        document.value = value;
      },
    };
    this.#documents.set(name, document);
    return document;
  }

  forgetTable(table: string): void {
    this.database.run('DELETE FROM tables WHERE pipeline = ? AND tbl = ?', this.name, table);
    this.#undo?.push([table, this.#tables.get(table)]);
    this.#tables.delete(table);
  }

  transaction(work: () => void): void {
    const [record, outer] = [this.#record, this.#undo];
    const undo = outer ?? [];
    const start = undo.length;
    this.#undo = undo;
    try {
      this.database.transaction(work);
    } catch (error) {
      this.#record = record;
      for (const [table, before] of undo.splice(start).reverse()) {
        if (before) this.#tables.set(table, before);
        else this.#tables.delete(table);
      }
      throw error;
    } finally {
      this.#undo = outer;
    }
  }

  /** A transaction that does not wait for the disk. The next ordinary commit takes it there. */
  unsynced(work: () => void): void {
    this.database.unsynced(() => this.transaction(work));
  }

  cascadeIds(): { first: number; last: number } | null {
    return this.cascades.ids();
  }
}
