import { type Content, content, type Message } from '../../change/outlet.ts';

const SEED = 0x9747b28c;
const MIX = 0x5bd1e995;

const scratch = Buffer.alloc(4096);

/** The hash of Java's client. */
export function murmur2({ head, tail }: Content): number {
  const length = head.length + tail.length;
  const bytes = length <= scratch.length ? scratch : Buffer.allocUnsafe(length);
  bytes.set(head);
  bytes.write(tail, head.length, 'latin1');
  let hash = SEED ^ length;
  const whole = length & ~3;
  for (let at = 0; at < whole; at += 4) {
    const word = Math.imul(bytes.readInt32LE(at), MIX);
    hash = Math.imul(hash, MIX) ^ Math.imul(word ^ (word >>> 24), MIX);
  }
  if (whole < length) hash = Math.imul(hash ^ bytes.readUIntLE(whole, length - whole), MIX);
  hash = Math.imul(hash ^ (hash >>> 13), MIX);
  return hash ^ (hash >>> 15);
}

export function partitionOf({ key, route }: Pick<Message, 'key' | 'route'>, partitions: number): number {
  if (typeof route === 'number') return route;
  const hashed = route === null ? key : content(route);
  return hashed === null || partitions === 1 ? 0 : (murmur2(hashed) & 0x7fffffff) % partitions;
}
