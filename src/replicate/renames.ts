import type { Catalog } from '../change/catalog.ts';
import type { PipelineSettings } from '../change/settings.ts';
import type { Sink } from '../change/sink.ts';

/** Shows the target to the engine under the source's names. */
export class Renames {
  constructor(_settings: PipelineSettings) {}

  catalog(catalog: Catalog): Catalog {
    return catalog;
  }

  sink(sink: Sink): Sink {
    return sink;
  }

  /** For a port whose every method takes a shape first, such as a RowStore or Digests. */
  reader<Port extends object>(port: Port): Port {
    return port;
  }
}
