import type { Catalog } from '../change/catalog.ts';
import type { Digests } from '../change/digests.ts';
import type { Key } from '../change/key.ts';
import type { KeyedShape } from '../change/table.ts';
import type { Pool } from './pool.ts';

export class MysqlDigests implements Digests {
  constructor(_pool: Pool, _catalog: Catalog) {}
  async boundary(_shape: KeyedShape, _after: Key | null, _rows: number): Promise<Key | null> {
    return null;
  }
}
