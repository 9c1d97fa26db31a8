import { type Fault, isFault } from '../change/fault.ts';
import { keyId } from '../change/key.ts';
import type { SinkWriter, Write } from '../change/sink.ts';

/** Gives the target's objection to these rows, or null once they are written. */
export async function objection(writing: Promise<void>): Promise<Fault | null> {
  try {
    await writing;
    return null;
  } catch (error) {
    if (isFault(error, 'row', 'clash')) return error;
    throw error;
  }
}

/** Writes all that the target accepts, in one transaction if it can, and gives the rest with their faults. */
export async function writeAround<W extends Write>(writer: SinkWriter, writes: readonly W[]): Promise<Map<W, Fault>> {
  const refused = new Map<W, Fault>();
  const fault = writes.length > 0 ? await objection(writer.write(writes)) : null;
  if (fault?.kind !== 'clash' || writes.length === 1) {
    if (fault) await split(writer, writes, fault, refused);
    return refused;
  }
  // Folding makes clashes that the source never had. Those among these rows alone are settled here, whole.
  const ids = new Set(writes.map(({ shape, key }) => `${shape.name}\0${keyId(key)}`));
  const holders = await writer.holders(writes).catch((error) => (isFault(error, 'row') ? [] : Promise.reject(error)));
  const rest = writes.filter((write, index) => {
    const blocked = holders[index]?.some((key) => !ids.has(`${write.shape.name}\0${keyId(key)}`));
    if (blocked) refused.set(write, fault);
    return !blocked;
  });
  const remaining = rest.length > 0 ? await objection(writer.exchange(rest)) : null;
  if (remaining) await split(writer, rest, remaining, refused);
  return refused;
}

async function split<W extends Write>(
  writer: SinkWriter,
  writes: readonly W[],
  fault: Fault,
  refused: Map<W, Fault>,
): Promise<void> {
  if (writes.length === 1) {
    refused.set(writes[0] as W, fault);
    return;
  }
  const middle = Math.ceil(writes.length / 2);
  for (const half of [writes.slice(0, middle), writes.slice(middle)]) {
    const again = await objection(writer.write(half));
    if (again) await split(writer, half, again, refused);
  }
}
