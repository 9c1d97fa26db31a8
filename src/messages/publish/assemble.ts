import { selectTables } from '../../change/selection.ts';
import { Visibility } from '../../refresh/visibility.ts';
import { Progress } from '../../replicate/progress.ts';
import { Timings } from '../../replicate/timings.ts';
import { Bookmark } from './bookmark.ts';
import { Journal } from './journal.ts';
import type { Kit, TermInputs } from './kit.ts';
import { Ledger } from './ledger/ledger.ts';
import { PublishedTables } from './published-tables.ts';
import { Touches } from './touches.ts';

export function assemble(inputs: TermInputs): Kit {
  const { settings, source, notebook, store, partitionBy, ledgerIndex, runtime } = inputs;
  const selection = selectTables(settings);
  const timings = new Timings(runtime);
  const journal = new Journal({ ...inputs, timings });
  const tables = new PublishedTables({ catalog: source.catalog, selection, partitionBy, journal }, notebook.tables);
  const progress = new Progress(source.log, runtime);
  const bookmark = new Bookmark(notebook.place ?? { source: source.name, position: '', ahead: [] }, tables.wants);
  const position = () => bookmark.position;
  return {
    ...inputs,
    selection,
    timings,
    journal,
    tables,
    progress,
    bookmark,
    ledger: ledgerIndex && new Ledger({ ...inputs, selection, journal, tables, position }, ledgerIndex),
    touches: new Touches(store, tables),
    visibility: new Visibility(source.log, runtime, () => progress.newest),
  };
}
