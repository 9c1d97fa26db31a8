import { displayValue } from '../change/display.ts';
import type { Column } from '../change/table.ts';
import type { Row } from '../change/value.ts';
import type { ShownRow } from '../state/dlq-store.ts';

/** An entry shows a row to a person. A replay reads the source, so a long value need not be kept whole. */
const SHOWN_CHARACTERS = 4096;

export function showRow(columns: readonly Column[], row: Row): ShownRow {
  return Object.fromEntries(
    columns.map((column, index) => {
      const text = displayValue(column, row[index] ?? null);
      return [
        column.name,
        text && text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}… (${text.length} in all)` : text,
      ];
    }),
  );
}
