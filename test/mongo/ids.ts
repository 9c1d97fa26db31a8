import { Binary, DBRef, Decimal128, Double, Long, MaxKey, MinKey, ObjectId, Timestamp, UUID } from 'mongodb';

export const HEX = '65f1c0ffee0000000000beef';
export const UUID_TEXT = '0f8fad5b-d9cb-469f-a165-70867728950e';

/** Ids that the server tells apart, each with its key. */
export const IDS: [id: unknown, key: string][] = [
  [new MinKey(), '{"$minKey":1}'],
  [null, 'null'],
  [new Double(Number.NaN), '{"$numberDouble":"NaN"}'],
  [new Double(-Infinity), '{"$numberDouble":"-Infinity"}'],
  [1, '1'],
  [Long.fromInt(2), '2'],
  [new Double(3), '3'],
  [new Decimal128('4.00'), '4'],
  [new Decimal128('4.50'), '4.5'],
  [0.1, '0.1'],
  [new Decimal128('0.10'), '{"$numberDecimal":"0.1"}'],
  [new Decimal128('1E+400'), '{"$numberDecimal":"1E400"}'],
  [Long.fromString('9007199254740993'), '9007199254740993'],
  [new Double(2 ** 62), '4611686018427387904'],
  [new Double(1e19), '10000000000000000000'],
  ['1', '"1"'],
  ['', '""'],
  ['a', 'a'],
  ['A', 'A'],
  ['a ', '"a "'],
  ['a\0b', '"a\\u0000b"'],
  ["주문 😀 '\\", "주문 😀 '\\"],
  ['null', '"null"'],
  ['0x41', '"0x41"'],
  ['{"$gt":0}', '"{\\"$gt\\":0}"'],
  ['😀'.repeat(768), '😀'.repeat(768)],
  [HEX, `"${HEX}"`],
  [UUID_TEXT, UUID_TEXT],
  [{}, '{}'],
  [{ a: 1, b: ['x', new Double(2)] }, '{"a":1,"b":["x",2]}'],
  [{ b: ['x', 2], a: 1 }, '{"b":["x",2],"a":1}'],
  [new DBRef('users', new ObjectId(HEX)), `{"$ref":"users","$id":{"$oid":"${HEX}"}}`],
  [new Binary(Buffer.from([0, 255])), '{"$binary":{"base64":"AP8=","subType":"00"}}'],
  [new Binary(Buffer.from('abc'), 4), '{"$binary":{"base64":"YWJj","subType":"04"}}'],
  [new UUID(UUID_TEXT), `{"$uuid":"${UUID_TEXT}"}`],
  [new ObjectId(HEX), HEX],
  [true, 'true'],
  [new Date('2031-05-06T07:08:09.010Z'), '{"$date":"2031-05-06T07:08:09.010Z"}'],
  [new Timestamp({ t: 5, i: 6 }), '{"$timestamp":{"t":5,"i":6}}'],
  [new MaxKey(), '{"$maxKey":1}'],
];

/** Too long for a key, or not to be sent in a query. */
export const DIGESTED_IDS = [
  `https://x/(${'é'.repeat(2000)}1`,
  `https://x/(${'é'.repeat(2000)}2`,
  { long: 'x'.repeat(1000) },
  new Binary(Buffer.alloc(1000, 7)),
  Binary.fromInt8Array(Int8Array.of(1, 2)),
];
