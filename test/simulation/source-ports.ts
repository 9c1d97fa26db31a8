import type { Change, LogBatch, Position, SchemaChange, TableEffect } from '../../src/model/change.ts';
import type { ChangeLog } from '../../src/ports/change-log.ts';
import type { Snapshot, SnapshotSource } from '../../src/ports/snapshot-source.ts';
import { abortable, chunks } from '../../src/runtime/waiting.ts';
import { columnNames, schemaOf, tableWith } from './catalog-ports.ts';
import { EncodedChange } from './encoded-change.ts';
import { confirm, indexOf, positionAt } from './history-port.ts';
import { type Network, simulatedFault } from './network.ts';
import { awayName, type Ddl, type Source } from './source.ts';
import { type Cells, cellsAt, rowsAfter } from './tables.ts';

const HEARTBEAT_MS = 500;
/** A transaction with more changes than this comes in slices. */
const LARGE_CHANGES = 6;

export function changeLogPort(network: Network, source: Source): ChangeLog {
  return {
    read: (from, wants, signal) => readLog(network, source, from, wants, signal),
    head: () => network.call(source.name, 'head', () => positionAt(source, source.head)),
    visible: () => network.call(source.name, 'visible', () => positionAt(source, source.visible)),
    covers: (position, other) => indexOf(position) >= indexOf(other),
    describe: (position) => `#${position}`,
    retentionMs: () => network.call(source.name, 'retention', () => null),
  };
}

async function* readLog(
  network: Network,
  source: Source,
  from: Position,
  wants: (table: string) => boolean,
  signal: AbortSignal,
): AsyncGenerator<LogBatch> {
  const { world } = network;
  const { random, runtime } = network.process;
  const usualMs = world.has('slowLog') ? world.random('log').pick([30, 150]) : 1;
  const open = () => {
    confirm(source, from);
    return source.boots;
  };
  const boots = await abortable(network.call(source.name, 'dump', open), signal);
  const checkConnection = () => {
    if (source.boots !== boots) throw simulatedFault('transient', 'connection_lost');
  };
  for (let position = indexOf(from); ; ) {
    checkConnection();
    if (position === source.head) {
      const news = new Promise<void>((resolve) => source.onNextCommit(resolve));
      await Promise.race([news, runtime.sleep(HEARTBEAT_MS, signal)]);
    }
    const last = Math.min(source.head, position + random.between(1, 8));
    await runtime.sleep(random.delayMs(usualMs), signal);
    network.mayFail(source.name, 'of the log');
    checkConnection();
    for (const [index, batch] of nextBatches(source, position, last, wants).entries()) {
      if (index > 0) await runtime.sleep(random.delayMs(usualMs), signal);
      position = indexOf(batch.position);
      world.trace?.(
        'stream',
        `gets ${batch.changes.length} changes of ${source.name} up to #${position}${batch.resumable ? '' : ', a slice'}`,
      );
      yield batch;
    }
  }
}

/** Small transactions up to `last` in one batch, or else the next transaction by itself. */
function nextBatches(source: Source, from: number, last: number, wants: (table: string) => boolean): LogBatch[] {
  const batch = (position: number, more: Partial<LogBatch>): LogBatch => ({
    changes: [],
    schemaChange: null,
    unloggedRows: null,
    position: positionAt(source, position),
    resumable: true,
    ageMs: 0,
    large: null,
    ...more,
  });
  const isSmall = (position: number) => {
    const { ddl, images, logged } = source.log[position];
    return !ddl && images !== 'none' && logged.length <= LARGE_CHANGES;
  };
  let position = from;
  const changes: Change[] = [];
  while (position < last && isSmall(position + 1)) changes.push(...changesAt(source, ++position, wants));
  if (position > from || position === last) return [batch(position, { changes })];
  const { ddl, images } = source.log[++position];
  if (ddl) return [batch(position, { schemaChange: schemaChangeFor(ddl) })];
  if (images === 'none') return [batch(position, { unloggedRows: 'A statement was logged as text.' })];
  const all = changesAt(source, position, wants);
  const slices = all.length > 0 ? [...chunks(all, Math.ceil(all.length / 3))] : [[]];
  return slices.map((slice, index) =>
    batch(position, {
      changes: slice,
      resumable: index === slices.length - 1,
      large: { doneBytes: index + 1, totalBytes: slices.length },
    }),
  );
}

function changesAt(source: Source, position: number, wants: (table: string) => boolean): Change[] {
  const { logged, images, tables, timeUs } = source.log[position];
  return logged
    .filter(({ table }) => wants(table))
    .map(({ table, before, after }) => {
      const { columns, design } = tables.get(table);
      const whole = images === 'full' || before === null;
      const image = (row: Cells | null, isLogged: (name: string) => boolean) =>
        row && columns.map((name) => (whole || isLogged(name) ? row[name] : undefined));
      const change = {
        whole,
        shape: schemaOf(tables.get(table)),
        before: image(before, (name) => design.key.includes(name)),
        after: image(after, (name) => after[name] !== before[name]),
        timeUs,
      };
      return whole && position % 3 > 0 ? new EncodedChange(change) : change;
    });
}

function effectOf(ddl: Ddl): TableEffect {
  const { table } = ddl;
  switch (ddl.is) {
    case 'truncate':
      return { action: 'truncate', table };
    case 'add column':
      return { action: 'alter', table, changes: 'values', retyped: [ddl.column], droppedConstraints: [] };
    case 'drop partition':
      return { action: 'alter', table, changes: 'rows', retyped: [], droppedConstraints: [] };
    case 'rename away':
      return { action: 'rename', table: awayName(table), from: table };
    case 'rename back':
      return { action: 'rename', table, from: awayName(table) };
  }
}

function schemaChangeFor(ddl: Ddl): SchemaChange {
  return {
    summary: `${ddl.is} ${ddl.table}`,
    effects: [effectOf(ddl)],
    database: null,
    changesViews: false,
    script: JSON.stringify(ddl),
  };
}

export function snapshotPort(network: Network, source: Source): SnapshotSource {
  const { world } = network;
  const { random, runtime } = network.process;
  const exact = !world.has('inexactSnapshot');
  const usualMs = world.random('scan').pick([1, 20, 200]);
  const start = () => ({ position: positionAt(source, source.visible), timeUs: source.nowUs, boots: source.boots });
  return {
    start: (_, signal) => abortable(network.call(source.name, 'start', start), signal),
    async open(_, signal): Promise<Snapshot> {
      const call = <T>(name: string, effect: () => T) => abortable(network.call(source.name, name, effect), signal);
      const opened = await call('open', start);
      // With no lock and no GTIDs, MySQL can only name the start of its log file.
      const at = indexOf(opened.position);
      const early = !exact && random.chance(0.3);
      const position = early ? positionAt(source, Math.min(source.oldestKept, at)) : opened.position;
      world.trace?.(source.name, `opened a snapshot of #${opened.position}, to be followed from #${position}`);
      return {
        ...opened,
        position,
        exact,
        async *scan(shape, after) {
          const columns = columnNames(shape);
          const rows = await call('scan', () => {
            if (source.boots !== opened.boots) throw simulatedFault('transient', 'connection_lost');
            const view = exact ? at : random.between(at, source.visible);
            // A read view that is older than the table's definition cannot read it.
            if (source.log.slice(view + 1).some(({ ddl }) => ddl?.table === shape.name))
              throw simulatedFault('schema', 'schema_changed');
            return rowsAfter(tableWith(source.shownAt(view), shape.name, columns), after);
          });
          for (const some of chunks(rows, random.between(1, 3))) {
            await runtime.sleep(random.delayMs(usualMs), signal);
            network.mayFail(source.name, 'of a scan');
            yield some.map((row) => cellsAt(row, columns));
          }
        },
        async [Symbol.asyncDispose]() {},
      };
    },
  };
}
