import { isDeepStrictEqual } from 'node:util';
import { Naming } from '../../model/naming.ts';
import { isGlob, type PipelineSettings } from '../../model/settings.ts';
import type { Column, KeyedShape, Schemas, TableSchema } from '../../model/table.ts';
import { CaselessMap } from '../../model/table-case.ts';
import type { Catalog } from '../../ports/catalog.ts';
import type { RowMatch } from '../../ports/row-store.ts';
import type { Sink, Write } from '../../ports/sink.ts';

const renamed = <C extends Column>(columns: readonly C[], rename: (name: string) => string): C[] =>
  columns.map((column) => ({ ...column, name: rename(column.name) }));

const isMatch = (value: unknown): value is RowMatch =>
  typeof value === 'object' && value !== null && 'columns' in value && 'tuples' in value;

/** Wraps the target's ports so that the engine sees the source's names. With no renames, adds nothing to a write. */
export class Renames {
  readonly naming: Naming;
  readonly #shapes = new WeakMap<KeyedShape, KeyedShape>();
  #schemas = new WeakMap<TableSchema, TableSchema>();
  #catalogs = new WeakMap<Schemas, Schemas>();
  readonly #aliases = new WeakMap<TableSchema, Map<string, TableSchema>>();
  readonly #configured: readonly string[];
  #sourceNames: readonly string[];
  #isCaseless = false;

  constructor(settings: Pick<PipelineSettings, 'tables'>) {
    this.naming = new Naming(settings);
    this.#configured = settings.tables.map(({ pattern }) => pattern).filter((pattern) => !isGlob(pattern));
    this.#sourceNames = this.#configured;
  }

  catalog(catalog: Catalog): Catalog {
    const { naming } = this;
    const { toTarget, toSource } = naming.tables;
    const asSourceTables = (schemas: Schemas) => memoized(this.#catalogs, schemas, () => this.#asSourceTables(schemas));
    return {
      spellAs: (tables) => this.#setSourceNames(tables),
      describe: async (only) => asSourceTables(await catalog.describe(only && toTarget(only))),
      get tables() {
        return asSourceTables(catalog.tables);
      },
      hasRows: (table) => catalog.hasRows(toTarget(table)),
      estimateRows: async () =>
        new Map([...(await catalog.estimateRows())].map(([table, rows]) => [toSource(table), rows])),
      identifiesRows: (table, columns) =>
        catalog.identifiesRows(toTarget(table), columns.map(naming.columns(table).toTarget)),
    };
  }

  sink(sink: Sink): Sink {
    if (this.naming.isEmpty) return sink;
    const asTarget = (shape: KeyedShape) => this.#asTarget(shape);
    const forTarget = (writes: readonly Write[]) =>
      writes.map((write) => ({ ...write, row: write.row, shape: this.#asTarget(write.shape) }));
    return {
      record: sink.record,
      insertBytes: sink.insertBytes,
      lastWriter: () => sink.lastWriter(),
      acquire: (receipt) => sink.acquire(receipt),
      confirm: (note) => sink.confirm(note),
      release: () => sink.release(),
      highestStamp: (tables) => sink.highestStamp(tables.map(this.naming.tables.toTarget)),
      writer() {
        const writer = sink.writer();
        return {
          write: (writes) => writer.write(forTarget(writes)),
          insert: async (rows) => (await writer.insert?.({ ...rows, shape: asTarget(rows.shape) })) ?? false,
          exchange: (writes) => writer.exchange(forTarget(writes)),
          holders: (writes) => writer.holders(forTarget(writes)),
        };
      },
    };
  }

  /** Wraps a port whose methods all take a shape first, such as a RowStore or Digests. */
  reader<Port extends object>(port: Port): Port {
    if (this.naming.isEmpty) return port;
    return new Proxy(port, {
      get: (target, name) => {
        const method: unknown = Reflect.get(target, name);
        if (typeof method !== 'function') return method;
        return (shape: KeyedShape, ...rest: unknown[]) => {
          const { toTarget } = this.naming.columns(shape.name);
          const others = rest.map((arg) => (isMatch(arg) ? { ...arg, columns: renamed(arg.columns, toTarget) } : arg));
          return method.call(target, this.#asTarget(shape), ...others);
        };
      },
    });
  }

  #asSourceTables(schemas: Schemas): Schemas {
    const { naming } = this;
    const [first] = schemas.values();
    this.#isCaseless ||= first?.foldsCase === true;
    if (!this.#isCaseless && naming.isEmpty) return schemas;
    if (this.#isCaseless) naming.tables.ignoreCaseOf(this.#sourceNames);
    const tables = schemas.values().map((schema) => memoized(this.#schemas, schema, () => this.#asSource(schema)));
    const entries = tables.map((schema) => [schema.name, schema] as const);
    if (!this.#isCaseless) return new Map(entries);
    // A table must be found under every name that the server accepts for it, or Tandem could think that it is absent.
    return new CaselessMap(entries, {
      fold: (name) => naming.tables.toTarget(name).toLowerCase(),
      asNamed: (schema, name) => {
        const named = memoized(this.#aliases, schema, () => new Map<string, TableSchema>());
        if (!named.has(name)) named.set(name, { ...schema, name });
        return named.get(name) ?? schema;
      },
    });
  }

  #setSourceNames(tables: readonly string[]): void {
    const names = [...new Set([...tables, ...this.#configured])];
    if (isDeepStrictEqual(names, this.#sourceNames)) return;
    this.#sourceNames = names;
    if (!this.#isCaseless) return;
    this.#schemas = new WeakMap();
    this.#catalogs = new WeakMap();
  }

  #asTarget(shape: KeyedShape): KeyedShape {
    return memoized(this.#shapes, shape, () => {
      const { toTarget } = this.naming.columns(shape.name);
      return {
        ...shape,
        name: this.naming.tables.toTarget(shape.name),
        columns: renamed(shape.columns, toTarget),
        primaryKey: shape.primaryKey.map(toTarget),
      };
    });
  }

  #asSource(schema: TableSchema): TableSchema {
    const { naming } = this;
    const name = naming.tables.toSource(schema.name);
    const { toSource } = naming.columns(name);
    return {
      ...schema,
      name,
      columns: renamed(schema.columns, toSource),
      primaryKey: schema.primaryKey.map(toSource),
      uniqueKeys: schema.uniqueKeys.map((index) => ({
        ...index,
        parts: index.parts.map((part) => ({ ...part, column: part.column && toSource(part.column) })),
      })),
      foreignKeys: schema.foreignKeys.map((key) => {
        const parent = naming.tables.toSource(key.parent);
        const parentColumns = key.parentColumns.map(naming.columns(parent).toSource);
        return { ...key, child: name, columns: key.columns.map(toSource), parent, parentColumns };
      }),
    };
  }
}

/** Memoizes a conversion. Shapes and schemas are keys of other caches, so each must keep its identity. */
function memoized<From extends object, To>(made: WeakMap<From, To>, from: From, make: () => To): To {
  let to = made.get(from);
  if (to === undefined) {
    to = make();
    made.set(from, to);
  }
  return to;
}
