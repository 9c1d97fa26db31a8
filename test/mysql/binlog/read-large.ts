import { Reader } from './reader.ts';

// Reads up to the head in a process of its own, so that its memory can be measured and its files limited.

const [address, position] = process.argv.slice(2);
await using reader = new Reader(JSON.parse(address));
reader.position = position;
const head = await reader.log.head();
const startBytes = process.memoryUsage.rss();
let rows = 0;
let fault = null;
try {
  while (!reader.log.covers(reader.position, head)) rows += (await reader.next()).changes.length;
} catch ({ kind, code, message }) {
  fault = { kind, code, message };
}
console.log(JSON.stringify({ rows, fault, grownMb: (process.resourceUsage().maxRSS * 1024 - startBytes) / 2 ** 20 }));
