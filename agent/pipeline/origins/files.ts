import { join } from 'node:path';
import { Fault } from '../../../src/change/fault.ts';
import { type Finding, finding } from '../../../src/change/finding.ts';
import { selectTables } from '../../../src/change/selection.ts';
import type { MysqlAddress } from '../../../src/mysql/address.ts';
import { chooseDatabase, databasesIn } from '../../../src/mysql/binlog/files/databases.ts';
import { fileMissing } from '../../../src/mysql/binlog/files/faults.ts';
import { FileChangeLog } from '../../../src/mysql/binlog/files/file-change-log.ts';
import { UNSTARTED } from '../../../src/mysql/binlog/files/file-position.ts';
import { Folder, fileName } from '../../../src/mysql/binlog/files/folder.ts';
import { fileNumber } from '../../../src/mysql/binlog/position.ts';
import { type Problem, problemOf } from '../../../src/replicate/status.ts';
import { parentUnknown } from '../../../src/unaided/faults.ts';
import { keysWithUnknownParents } from '../../../src/unaided/outside-parents.ts';
import type { SourceConfig } from '../../config/config.ts';
import type { FileChanges } from '../../config/file-changes-schema.ts';
import type { Origin, OriginContext } from '../origin.ts';
import { unaidedOrigin } from './unaided.ts';

const START_OVER =
  'To start over, load the target from a new dump, set `changes.start` to its position and `stage: live`, and give the pipeline a new name.';

const SOURCE_UNUSED: Problem = {
  code: 'source_beside_files',
  message: 'A pipeline that reads `changes.files` cannot have a `source` too.',
  next: 'Leave out `source`. Or, if that server can be reached, leave out `changes`, and Tandem reads its binlog itself.',
};

const lateFile = (file: string): Problem => ({
  code: 'file_late',
  message: `${file} arrived after later files had been imported, so it is not imported.`,
  next: `If the target has its changes, remove the file. If not, they are missing. ${START_OVER}`,
});

/** A folder of plain binlog files. */
export function filesOrigin(config: SourceConfig, given: FileChanges, { life }: OriginContext): Origin {
  const folder = new Folder(given.folder, given.prefix);
  let late: string | null = null;
  const selection = selectTables(config.settings);
  let unknownParents = (): Problem[] => [];
  return unaidedOrigin(config, {
    label: `binlog files in ${given.folder}`,
    // The position says which server and database it is of, so the folder may move.
    name: 'binlog files',
    isTotallyOrdered: true,
    startOver: START_OVER,
    start: async () => UNSTARTED,
    notices: () => [...(late === null ? [] : [lateFile(late)]), ...unknownParents()],
    openLog({ state, store }, { pool }, catalog) {
      unknownParents = () =>
        keysWithUnknownParents(store, catalog.tables, selection, given.topParents).map(parentUnknown);
      return new FileChangeLog({
        folder,
        database: given.database,
        start: given.start,
        accepted: given.accept,
        target: pool,
        spoolDir: join(state.folder, 'spool'),
        onLateFile(file) {
          late = file;
        },
      });
    },
    async inspect(targets, signal) {
      if (config.sources.length > 0) return [finding('error', SOURCE_UNUSED)];
      // A run's reader reports the same, and goes on once the folder is mended.
      if (life) return [];
      return inspectFolder(folder, given, targets, signal).catch((error: unknown) =>
        error instanceof Fault ? [finding('error', problemOf(error))] : Promise.reject(error),
      );
    },
  });
}

async function inspectFolder(
  folder: Folder,
  { database, start }: FileChanges,
  targets: readonly MysqlAddress[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const next = 'Tandem imports them as they arrive.';
  const series = await folder.list();
  if (!series)
    return [finding('warning', { code: 'files_absent', message: `${folder.path} has no binlog files yet.`, next })];
  const { prefix } = series;
  const numbers = series.numbers.filter((number) => !start || number >= fileNumber(start.file));
  const gap = numbers.findIndex((number, at) => at > 0 && number !== (numbers[at - 1] ?? 0) + 1);
  if (gap > 0) throw fileMissing(fileName(prefix, (numbers[gap - 1] ?? 0) + 1), fileName(prefix, numbers[gap] ?? 0));
  const wanted = database ?? targets[0]?.database ?? '';
  const found = await databasesIn(folder, { prefix, numbers }, wanted, signal);
  if (database === null ? chooseDatabase(found, wanted) !== null : found.includes(database)) return [];
  const others = found.length > 0 ? `, only to ${found.slice(0, 20).join(', ')}` : '';
  const message = `The files have no changes to ${database === null ? 'any database' : `database ${database}`} yet${others}.`;
  return [finding('warning', { code: 'files_absent', message, next })];
}
