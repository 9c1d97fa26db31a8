import { Fault } from '../../model/fault.ts';
import { type PipelineSettings, selectTables } from '../../model/settings.ts';
import type { RowStore } from '../../ports/row-store.ts';
import type { Snapshot } from '../../ports/snapshot-source.ts';
import type { Ports, SourcePorts } from './ports.ts';
import { lowerCased } from './table-fit.ts';

type Reader = Pick<RowStore, 'read'>;

const reordered = (table: string) =>
  new Fault({
    kind: 'schema',
    code: 'schema_changed',
    message: `The columns of table ${table} changed their names or their order while it was read.`,
    next: 'Tandem reads its definition again.',
  });

const ignoresNothing = ({ tables }: PipelineSettings) => tables.every(({ rules }) => rules.ignoreColumns.length === 0);

/**
 * A read selects columns by name. If two columns swap names, it still succeeds, and returns the ignored values under
 * the other name. The returned function is called before a read. It returns a second function, which is called after
 * the read and throws if the columns' order has changed.
 */
function orderCheck({ members }: SourcePorts, settings: PipelineSettings) {
  const { rulesFor } = selectTables(settings);
  return (table: string): (() => Promise<void>) => {
    const watched = rulesFor(table)?.ignoreColumns.length ? members : [];
    const described = watched.map(({ rows, catalog }) => ({ rows, schema: catalog.tables.get(table) }));
    return async () => {
      for (const { rows, schema } of described) {
        if (!schema || !rows.columnNames) continue;
        const before = lowerCased(schema.columns.map(({ name }) => name));
        const now = lowerCased(await rows.columnNames(table));
        const kept = now.filter((name) => before.includes(name));
        if (before.filter((name) => now.includes(name)).some((name, at) => name !== kept[at])) throw reordered(table);
      }
    };
  };
}

function guardedReader(reader: Reader, check: ReturnType<typeof orderCheck>): Reader {
  return {
    ...reader,
    async read(shape, keys, limitBytes) {
      const confirm = check(shape.name);
      const rows = await reader.read(shape, keys, limitBytes);
      if (rows.length > 0) await confirm();
      return rows;
    },
  };
}

/** Wraps a source so that its reads fail if an ignored column may have swapped names with another. */
export function guardedSource(source: SourcePorts, settings: PipelineSettings): SourcePorts {
  if (ignoresNothing(settings) || !source.members.some(({ rows }) => rows.columnNames)) return source;
  const check = orderCheck(source, settings);
  async function* confirmed<Chunk>(table: string, scan: AsyncIterable<Chunk>): AsyncGenerator<Chunk> {
    const confirm = check(table);
    let isConfirmed = false;
    for await (const rows of scan) {
      // One check is enough, because the scan's lock blocks any later DDL.
      if (!isConfirmed) await confirm();
      isConfirmed = true;
      yield rows;
    }
  }
  const guarded = (snapshot: Snapshot): Snapshot => ({
    ...snapshot,
    position: snapshot.position,
    exact: snapshot.exact,
    timeUs: snapshot.timeUs,
    scan: (shape, after, member) => confirmed(shape.name, snapshot.scan(shape, after, member)),
    scanPacked: (shape, after, packing) =>
      confirmed(shape.name, snapshot.scanPacked?.(shape, after, packing) ?? snapshot.scan(shape, after, 0)),
    [Symbol.asyncDispose]: () => snapshot[Symbol.asyncDispose](),
  });
  const { snapshots } = source;
  return {
    ...source,
    rows: guardedReader(source.rows, check),
    snapshots: {
      ...snapshots,
      open: async (request, signal) => guarded(await snapshots.open(request, signal)),
      start: (...args) => snapshots.start(...args),
    },
  };
}

/** As `guardedSource`, but also guards verification's reads, whose rows go into the DLQ. */
export function guardedPorts(ports: Ports, settings: PipelineSettings): Ports {
  const source = ports.logOnly ? ports.source : guardedSource(ports.source, settings);
  if (source === ports.source) return ports;
  const reader = guardedReader(ports.check.source, orderCheck(source, settings));
  return { ...ports, source, check: { ...ports.check, source: reader } };
}
