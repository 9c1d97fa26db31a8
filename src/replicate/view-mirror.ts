import { z } from 'zod';
import type { Logger } from '../change/runtime.ts';
import type { PipelineStore } from '../state/pipeline-store.ts';
import type { Ports } from './ports.ts';
import type { Survey } from './survey.ts';

interface ViewParts {
  readonly ports: Ports;
  readonly store: PipelineStore;
  readonly survey: Survey;
  readonly log: Logger;
}

/** Any other view on the target is someone else's. */
const viewsRecord = z.object({ mirrored: z.array(z.string()).default([]) });

/** Keeps the source's views on the target. */
export class ViewMirror {
  readonly #parts: ViewParts;
  #failures: readonly string[] = [];

  constructor(parts: ViewParts) {
    this.#parts = parts;
  }

  /** A view may need a table that the stream has yet to reach, so one that fails is tried after the next change. */
  get hasFailures(): boolean {
    return this.#failures.length > 0;
  }

  async run(): Promise<void> {
    const { ports, survey, store, log } = this.#parts;
    const record = store.document('views', viewsRecord);
    const { mirrored } = record.value;
    const wants = (view: string) => survey.selection.rulesFor(view) !== null;
    const { views, failures } = await ports.target.editor.mirrorViews(wants, mirrored);
    record.update({ mirrored: failures.length > 0 ? [...new Set([...mirrored, ...views])] : views });
    for (const failure of failures)
      if (!this.#failures.includes(failure)) log.warn({ code: 'view_not_mirrored' }, failure);
    this.#failures = failures;
  }
}
