import type { Cluster } from '../support/kafka.ts';

export interface Sent {
  key?: string;
  value: string | Buffer | null;
  partition?: number;
  timestamp?: string;
}

const PER_SEND = 1000;

export async function sendAll(cluster: Cluster, topic: string, messages: readonly Sent[]) {
  const producer = await cluster.producer();
  for (let at = 0; at < messages.length; at += PER_SEND) {
    await producer.send({ topic, messages: messages.slice(at, at + PER_SEND) });
  }
  await producer.disconnect();
}

export const CARD = '4111111111111111';
const ACTIONS = ['created', 'paid', 'packed', 'shipped'];

/** Rules under which the two publishers below agree. */
export const ORDER_RULES = {
  id: ['orderId', 'action'],
  ignore: ['publishedAt', 'buyer.card'],
  tolerance: { total: '0.01', updatedAt: '2s' },
  unordered: ['tags'],
  null_is_absent: ['memo'],
  must_match: { 'buyer.card': '^enc:' },
};

/** Four messages for each order, whose ids a double cannot tell apart. */
function order(n: number, isNew: boolean, edit = (_fields) => {}) {
  const orderId = `${2n ** 60n + BigInt(n >> 2)}`;
  const fields = {
    action: ACTIONS[n % 4],
    publishedAt: isNew ? 2 : 1,
    updatedAt: isNew ? '2026-03-01T18:00:01+09:00' : '2026-03-01T09:00:00Z',
    total: isNew ? 10.51 : 10.5,
    tags: isNew ? ['b', 'a'] : ['a', 'b'],
    ...(!isNew && { memo: null }),
    buyer: { card: `enc:${isNew}`, city: 'Seoul' },
    items: [{ sku: n, qty: 1 }],
  };
  edit(fields);
  const value = `{"orderId":${orderId},"ledger":9007199254740993,${JSON.stringify(fields).slice(1)}`;
  return { id: `${orderId}/${fields.action}`, key: orderId, value };
}

const FIELD_FAULTS = {
  'missing buyer.city': (fields) => delete fields.buyer.city,
  'extra coupon': (fields) => Object.assign(fields, { coupon: 'x' }),
  'retyped items[].qty': (fields) => Object.assign(fields.items[0], { qty: '1' }),
  'changed total': (fields) => Object.assign(fields, { total: 10.52 }),
  'changed updatedAt': (fields) => Object.assign(fields, { updatedAt: '2026-03-01T09:00:03Z' }),
  'extra tags[]': (fields) => fields.tags.push('a'),
};

/** Two publishers' messages, with one fault of each kind in every 1,999, and the ids that each kind should report. */
export function plantedOrders(count: number) {
  const old: Sent[] = [];
  const fresh: Sent[] = [];
  const ids = {
    missing: [],
    duplicate: [],
    unexpected: [],
    different: [],
    out_of_order: [],
    exposed: [],
    unreadable: [],
  };
  const fields: Record<string, number> = {};
  const noteField = (name: string, kind: string, id: string) => {
    fields[name] = (fields[name] ?? 0) + 1;
    ids[kind].push(id);
  };
  const garbage = [`{"buyer":{"card":"${CARD}"`, '{"action":"paid"}', '['.repeat(50_000), null, Buffer.of(0xff)];
  for (let n = 0; n < count; n++) {
    const slot = n % 1999;
    const [fault, edit] = slot % 100 === 0 ? (Object.entries(FIELD_FAULTS)[slot / 100 - 1] ?? []) : [];
    const message = order(n, true, edit);
    if (slot !== 700) old.push(order(n, false));
    if (slot !== 800) fresh.push(message);
    if (fault) noteField(fault, 'different', message.id);
    if (slot === 700) ids.unexpected.push(message.id);
    if (slot === 800) ids.missing.push(message.id);
    if (slot === 900) {
      fresh.push(fresh.at(-50));
      ids.duplicate.push((fresh.at(-1) as typeof message).id);
    }
    if (slot === 1000) {
      // Two of one order are out of order. Two of different orders are not.
      const [first] = fresh.splice(-2, 2, fresh.at(-1), fresh.at(-2)) as (typeof message)[];
      if (first.key === message.key) ids.out_of_order.push(first.id);
    }
    if (slot === 1100) {
      message.value = message.value.replace('9007199254740993', '9007199254740992');
      noteField('changed ledger', 'different', message.id);
    }
    if (slot === 1200) {
      message.value = message.value.replace('enc:true', CARD);
      noteField('exposed buyer.card', 'exposed', message.id);
    }
    if (slot === 1300) {
      (n % 2 ? old : fresh).push({ key: 'junk', value: garbage[ids.unreadable.length % garbage.length] });
      ids.unreadable.push(null);
    }
    if (slot === 1400) old.push(old.at(-1));
  }
  return { old, fresh, ids, fields };
}
