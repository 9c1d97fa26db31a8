import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readFindings } from '../../agent/cutover/findings-file.ts';
import { scratchFolder } from '../support/scratch.ts';

const TABLES = [
  { name: 'orders', target_name: 'seller_orders', key: ['id'] },
  { name: 'items', target_name: 'items', key: ['order_id', 'sku'] },
];
const BIG = '9007199254740993';
const WANTED = [
  { table: 'orders', key: { id: BIG } },
  { table: 'items', key: { order_id: '7', sku: 'Zoë' } },
];

function read(content: string | Buffer) {
  const file = join(scratchFolder(), 'findings');
  writeFileSync(file, content);
  return readFindings(file, TABLES).findings.map(({ table, key }) => ({ table, key }));
}

test.each(
  Object.entries({
    'a key field': `table,key\norders,${BIG}\nitems,"7,Zoë"`,
    'named key parts': `id,table,key\n1,orders,id=${BIG}\n2,items,sku=Zoë order_id=7\n`,
    'key columns': `Table Name,ID,Order ID,SKU,note\nshop.seller_orders,${BIG},,,late\nITEMS,,7,Zoë,\n`,
    'JSON in a field': `table,pk\norders,"{""id"":${BIG}}"\nitems,"[7,""Zoë""]"\n`,
    'a spreadsheet': `\ufeffsep=;\r\nFindings, May;\r\n;\r\ntable;key\r\n orders ; ${BIG}\r\n;\r\nitems;7,Zoë\r\n`,
    'UTF-16 with tabs': Buffer.from(`\ufefftable\tkey\r\norders\t${BIG}\r\nitems\t7|Zoë\r\n`, 'utf16le'),
    'joined files': `table,key\norders,${BIG}\ntable,key\nitems,7|Zoë\n`,
    'JSON Lines': `{"table":"orders","key":${BIG}}\r\n\r\n{"table":"items","key":{"sku":"Zoë","order_id":7}}\r\n`,
    'a JSON array': `[\n{"tableName":"orders","id":${BIG}},\n{"table":"items","key":[7,"Zoë"]}\n]`,
  }),
)('findings are read from %s', (_, content) => {
  expect(read(content)).toEqual(WANTED);
});

test.each([
  ['', 'empty'],
  ['orders,1\n', 'no header'],
  ['table,key\norders,1\nitems,7\n', 'line 3: It has no key that fits table items'],
  ['table,key\norders,1,234\n', 'line 2: It has 3 fields'],
  ['table,key\norders,"1\n', 'not CSV'],
  ['table,key\nusers,1\n', 'no table that this pipeline checks'],
  ['{"table":"orders","key":1}\n{"table":', 'line 2: It is not a JSON object'],
  ['{"table":"orders","key":null}', 'line 1: It has no key'],
])('%j is refused with its cause', (content, cause) => {
  expect(() => read(content)).toThrow(cause);
});
